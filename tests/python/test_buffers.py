"""Shared buffers. The tests on a GPU start their own server there."""

import gc
import time

import numpy as np
import pytest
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


def test_buffers_need_no_message_and_are_freed_with_their_last_view():
    flags = ("--max_region_bytes=1048576", "--max_message_bytes=65536")
    with running_server(*flags) as target, logitd.Client(target) as client:
        rows = client.buffer((32, 8192), np.float32)[4:]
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
