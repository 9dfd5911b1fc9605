"""Shared buffers. The tests on a GPU start their own server there."""

import gc
import time
import tracemalloc

import numpy as np
import pytest
from cases import Case, arrays_of, assert_same
from servers import BlockingAsyncClient, running_server

import logitd

LOGITS = np.random.default_rng(0).normal(size=(6, 1000)).astype(np.float32)


@pytest.fixture(params=["client", "async_client"])
def remote(request):
    return request.getfixturevalue(request.param)


def test_every_operation_gives_the_inline_result(remote):
    buffer = remote.buffer((6, 2, 1000), np.float32)
    buffer[:, 1] = LOGITS
    shared = buffer[:, 1]
    options = {"top_p": [0.9, 0.5] * 3, "seed": 1, "offset": 2, "logprobs": 2}
    expected, actual = (remote.sample(logits, **options) for logits in (LOGITS, shared))
    np.testing.assert_array_equal(actual.tokens, expected.tokens)
    np.testing.assert_array_equal(actual.top_logprobs, expected.top_logprobs)
    for call in (
        lambda logits: remote.top_k(logits, 5).indices,
        lambda logits: remote.verify(logits, [[1, 2], [3, 4]], seed=1, offset=0).tokens,
        lambda logits: remote.sample(logits[:, ::2], seed=1, offset=0).tokens,
        lambda logits: remote.filter(logits, top_k=3),
    ):
        np.testing.assert_array_equal(call(shared), call(LOGITS))
    assert remote.filter(shared, top_k=3, inplace=True) is shared
    np.testing.assert_array_equal(shared, remote.filter(LOGITS, top_k=3))
    assert not buffer[:, 0].any()


def test_repeated_calls_follow_the_buffer_the_step_and_arrays(client):
    buffer = client.buffer(LOGITS.shape, np.float32)
    top_k = np.full(6, 50)
    for params in (logitd.Params(top_k=[50, 2] * 3), logitd.Params(top_k=top_k)):
        for step in range(4):
            buffer[:] = logits = np.roll(LOGITS, step)
            top_k[:] = 1 + 9 * step
            expected = client.sample(logits, params, seed=-step, offset=step)
            actual = client.sample(buffer, params, seed=-step, offset=step)
            np.testing.assert_array_equal(actual.tokens, expected.tokens)
            assert actual.replay(3) == expected.replay(3)
    first, second = client.sample(buffer), client.sample(buffer)
    assert first.replay(0)["seed"] != second.replay(0)["seed"]
    assert client.sample(buffer[2], **second.replay(2)).tokens[0] == second.tokens[2]
    buffer[1] = np.nan
    with pytest.raises(logitd.RowError, match="row 1 is NAN"):
        client.sample(buffer)


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.int16])
def test_repeated_calls_follow_seeds_offsets_and_masks_in_arrays(client, dtype):
    buffer = client.buffer(LOGITS.shape, np.float32)
    buffer[:] = LOGITS
    seeds, steps, mask = np.zeros(6, dtype), np.zeros(6, dtype), np.zeros(32, np.int32)
    temperature = np.ones(6, np.float32)
    for more in ({}, {"bitmask": mask}):
        params = logitd.Params(seed=seeds, offset=steps, temperature=temperature, **more)
        for step in range(4):
            seeds[:], steps[:], mask[:] = np.arange(6) - step, step, 1 << step
            temperature[step] = 0.1 * step
            expected, actual = client.sample(LOGITS, params), client.sample(buffer, params)
            np.testing.assert_array_equal(actual.tokens, expected.tokens)
            assert actual.replay(1) == expected.replay(1)


def arrays_in(options):
    for value in options.values():
        members = vars(value).values() if isinstance(value, logitd.TokenLists) else [value]
        yield from (member for member in members if isinstance(member, np.ndarray))


@pytest.mark.parametrize("by_name", ["none", "some", "all"])
def test_repeated_calls_follow_every_option_in_every_form(client, local, by_name):
    for seed in range(60):
        case = Case("sample", seed)
        options = case.options
        masks = [name for name in ("bitmask", "prompt_mask") if hasattr(options.get(name), "shape")]
        shared = [case.logits, *(options[name] for name in masks if seed % 3)]
        logits, *copies = client.buffers([(array.shape, array.dtype) for array in shared])
        for copy, array in zip([logits, *copies], shared, strict=True):
            copy[...] = array
        options |= dict(zip(masks, copies, strict=False))
        names = {"none": [], "some": list(options)[seed % 2 :: 2], "all": list(options)}[by_name]
        step = {name: options[name] for name in names}
        params = logitd.Params(**{name: options[name] for name in options.keys() - step})
        for _ in range(6):  # From the fourth on, the extension may write the request.
            actual, expected = (s.sample(logits, params, **step) for s in (client, local))
            assert_same(arrays_of(actual), arrays_of(expected))
            assert actual.replay(4) == expected.replay(4)
            for array in arrays_in(options):
                array[...] = np.roll(array, 1)


def test_a_repeated_call_is_not_read_afresh(client, monkeypatch):
    logits, mask = client.buffers([(LOGITS.shape, np.float32), ((6, 32), np.int32)])
    history = np.tile(np.arange(4000) % 1000, (6, 1))
    params = logitd.Params(top_k=1, logprobs=2, temperature=np.ones(6), presence_penalty=1)
    for step in range(1, 30):
        mask[:] = -1 << step % 2
        lists = logitd.TokenLists(history[:, : 1000 + step], np.full(6, step))
        result = client.sample(logits, params, bitmask=mask, output_ids=lists)
        assert result.tokens.tolist() == [step] * 6
        assert result.top_ids.tolist() == [[0, 1]] * 6
        monkeypatch.setattr(logitd._protocol, "Request", None)
    with pytest.raises(logitd.InvalidArgumentError, match="output_ids"):
        client.sample(logits, params, bitmask=mask, output_ids=[0.5])


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize("layout", ["matrix", "vector"])
def test_the_extension_follows_arrays_that_stay_in_place(
    client, local, monkeypatch, by_name, layout
):
    rng = np.random.default_rng(0)
    logits, mask = client.buffers([(LOGITS.shape, np.float32), ((6, 32), np.int32)])
    logits[:] = LOGITS
    ids, counts = np.zeros((2, 6, 900), np.int32)
    lengths, starts, index, top_k = np.zeros((4, 6), np.int64)
    history = logitd.TokenLists(ids, lengths, counts=counts)
    if layout == "vector":
        history = logitd.TokenLists(ids.ravel(), lengths, starts, None, counts.ravel(), 900)
    arrays = {"bitmask": mask, "mask_index": index, "output_ids": history, "top_k": top_k}
    fixed = {"frequency_penalty": 0.5, "logprobs": 3, "kept_cap": 9, "errors": "return"}
    params = logitd.Params(**fixed, **({} if by_name else arrays))
    for step in range(12):
        mask[:] = rng.integers(-(2**31), 2**31, mask.shape)
        for array, end in ((ids, 1000), (counts, 4), (lengths, 901), (starts, 4500), (top_k, 300)):
            array[:] = rng.integers(end, size=array.shape)
        index[:] = rng.integers(-1, 6, 6)
        if step == 11:
            lengths[1:3] = -1, 901
        with monkeypatch.context() as patch:
            if step >= 3:
                patch.setattr(logitd._repeat, "Encoder", None)
            if 3 <= step < 11:
                patch.setattr(logitd._repeat, "parse", None)
            actual = client.sample(logits, params, offset=step, **(arrays if by_name else {}))
        expected = local.sample(logits, **fixed, **arrays, **actual.replay(0))
        assert_same(arrays_of(actual), arrays_of(expected))
    assert actual.status.tolist() == [0, 1, 1, 0, 0, 0]


def test_repeated_calls_need_no_extension(client, monkeypatch):
    monkeypatch.setattr(logitd._program, "_program_class", lambda: None)
    logits, mask = client.buffer(32, np.float32), np.zeros(1, np.int32)
    params = logitd.Params()
    for step in range(6):
        mask[0] = 1 << step
        assert client.sample(logits, params, bitmask=mask).tokens[0] == step


def test_a_late_reply_is_not_taken_for_the_next_calls(client):
    logits = client.buffer((64, 100_000), np.float32)
    logits[:, 5] = 1
    with pytest.raises(logitd.RpcError, match="DEADLINE_EXCEEDED"):
        client.sample(logits, n=1024, timeout=0.01)
    assert client.sample(logits[:1], top_k=1).tokens.tolist() == [5]


def test_a_repeated_call_that_outgrows_a_message_is_split():
    with running_server("--max_message_bytes=65536") as target, logitd.Client(target) as client:
        logits = client.buffer((8, 100), np.float32)
        for length in (1, 2, 2000, 3):
            banned = np.arange(length)[None].repeat(8, 0) % 50
            tokens = client.sample(logits, top_k=1, banned_token_ids=banned).tokens
            assert tokens.tolist() == [min(length, 50)] * 8


def test_masks_and_draft_probabilities_in_the_buffer_are_not_sent(remote):
    layouts = [((6, 1000), np.float32), ((4, 1000), np.float32), ((6, 2**18), np.int32)]
    logits, probs, masks = remote.buffers(layouts)
    logits[:], probs[:], masks[:] = LOGITS, 0.001, 0x55555555
    options = {"draft_ids": [[2, 4], [6, 8]], "seed": 1, "offset": 0}
    expected = remote.verify(LOGITS, draft_probs=probs.copy(), bitmask=masks.copy(), **options)
    tracemalloc.start()
    actual = remote.verify(logits, draft_probs=probs, bitmask=masks, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same(arrays_of(actual), arrays_of(expected))
    assert peak < masks.nbytes / 4


def test_buffers_need_no_message_and_are_freed_with_their_last_view():
    flags = ("--max_region_bytes=1048576", "--max_message_bytes=65536")
    with running_server(*flags) as target, logitd.Client(target) as client:
        rows = client.buffer((32, 8192), np.float32)[4:]
        rows[:] = 1
        for _ in range(2):  # What a repeated call remembers must not hold the buffer.
            client.sample(rows[0], bitmask=rows[1].view(np.int32))
            client.sample(rows[0], logitd.Params(bitmask=rows[1].view(np.int32)))
        rows[:] = 0
        rows[np.arange(28), np.arange(28)] = 1
        assert client.sample(rows, top_k=1).tokens.tolist() == list(range(28))
        with pytest.raises(logitd.RpcError, match="max_region_bytes"):
            client.buffer(1, np.float32)
        del rows
        gc.collect()
        deadline = time.monotonic() + 30
        while True:
            try:
                last = client.buffer(8, np.float32)
                break
            except logitd.RpcError:
                assert time.monotonic() < deadline
        client.sample(last)
        with pytest.raises(logitd.InvalidArgumentError, match="buffer"):
            client.buffer((2, 0), np.float32)


def test_a_buffer_does_not_survive_its_server():
    with running_server() as target:
        client = logitd.Client(target)
        buffer = client.buffer(8, np.float32)
        client.sample(buffer)
    with client, pytest.raises(logitd.RpcError, match="UNAVAILABLE"):
        client.sample(buffer)


@pytest.mark.parametrize("make", [logitd.Client, BlockingAsyncClient])
def test_a_large_batch_is_spread_with_the_same_tokens(make, target):
    logits = np.random.default_rng(1).normal(size=(90, 65536)).astype(np.float32)
    with make(target) as client:
        buffer = client.buffer(logits.shape, np.float32)
        buffer[:] = logits
        spread, whole = (client.sample(x, seed=5, offset=1).tokens for x in (logits, buffer))
        np.testing.assert_array_equal(spread, whole)
        with pytest.raises(logitd.InvalidArgumentError, match="top_p"):
            client.sample(logits, top_p=2.0)


def test_a_spread_batch_outlives_a_restart_of_its_server(tmp_path):
    logits = np.eye(40, 65536, dtype=np.float32)
    target = f"unix:{tmp_path}/socket"
    with logitd.Client(target) as client:
        for _ in range(2):
            with running_server(f"--listen={target}"):
                assert client.sample(logits, top_k=1).tokens.tolist() == list(range(40))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_calls_wait_for_the_gpus_writes(torch, device):
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    with running_server("--device=cuda") as target, logitd.Client(target) as client:
        peaks = torch.eye(8, 5000, dtype=torch.bfloat16, device="cuda")
        buffer = client.buffer(peaks.shape, torch.bfloat16, device)
        for step in range(5):
            with torch.cuda.stream(torch.cuda.Stream()):
                logits = peaks.roll(step, 1)
                torch.cuda._sleep(20_000_000)
                buffer.copy_(logits, non_blocking=True)
            tokens = client.sample(buffer, top_k=1).tokens
            assert tokens.device.type == device
            assert tokens.tolist() == list(range(step, step + 8))
        assert client.filter(buffer[2:], top_k=1, inplace=True).isfinite().sum() == 6
        assert buffer.isfinite().sum() == 2 * 5000 + 6


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_repeated_calls_on_tensors_give_fresh_results_on_their_device(torch, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    with running_server(f"--device={device}") as target, logitd.Client(target) as client:
        layouts = [(LOGITS.shape, torch.float32), ((9, 32), torch.int32)]
        logits, pool = client.buffers(layouts, device)
        logits.copy_(torch.from_numpy(LOGITS))
        options = {"seed": 3, "logprobs": 2, "entropy": True, "errors": "return"}
        options["mask_index"] = [8, 0, -1, 2, 9, 1]
        params = logitd.Params(bitmask=pool, **options)
        results = []
        for step in range(4):
            masks = pool.random_().numpy(force=True).copy()
            expected = client.sample(LOGITS, offset=step, bitmask=masks, **options)
            results.append((client.sample(logits, params, offset=step), expected))
        for actual, expected in results:
            assert {array.device.type for array in arrays_of(actual).values()} == {device}
            assert_same(arrays_of(actual), arrays_of(expected))
