"""Local on CUDA tensors."""

import contextlib
import threading

import numpy as np
import pytest
from cases import OPERATIONS, Case, arrays_of, assert_same

import logitd

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

ROWS, COLUMNS = 8, 128256
BUSY_CYCLES = 500_000_000  # Keeps a stream busy for about a quarter of a second.


def to_cuda(array):
    """Keeps the array's strides, and so its misaligned rows."""
    tensor = torch.from_numpy(array)
    device = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cuda")
    return device.copy_(tensor)


def on_host(options):
    return {k: v.cpu() if isinstance(v, torch.Tensor) else v for k, v in options.items()}


def numpy_arrays(result):
    return {name: array.numpy() for name, array in arrays_of(result).items()}


@pytest.fixture
def logits():
    generator = torch.Generator().manual_seed(0)
    return (torch.randn(ROWS, 2, COLUMNS, generator=generator) * 3).bfloat16().cuda()[:, -1]


@pytest.fixture
def options():
    return {
        "temperature": torch.linspace(0, 1.4, ROWS).cuda(),
        "top_k": torch.tensor([50, 0] * (ROWS // 2), dtype=torch.int32).cuda(),
        "top_p": torch.tensor(0.9).cuda(),
        "repetition_penalty": 1.2,
        "output_ids": torch.arange(ROWS * 100).reshape(ROWS, 100).cuda()[:, :60],
        "seed": torch.arange(ROWS).cuda(),
        "offset": torch.tensor(0).cuda(),
        "logprobs": 3,
        "errors": "return",
    }


@contextlib.contextmanager
def capturing():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        yield graph


@pytest.mark.parametrize("operation", OPERATIONS)
def test_equals_the_cpu(local, operation):
    for seed in range(40):
        case = Case(operation, seed, columns=301 if seed % 4 else 50257)
        result = case.run(local, to_cuda)
        assert all(array.is_cuda for array in result.values())
        assert_same(result, case.run(local))


def test_repeated_steps_equal_calls_by_name(local, logits, options):
    del options["offset"]
    params = logitd.Params(**options)
    layouts = [logits, -logits, logits.flip(1).contiguous(), logits.float(), logits.double()]
    calls = list(enumerate(layouts * 3))
    results = [local.sample(given, params, offset=offset) for offset, given in calls]
    for (offset, given), result in zip(calls, results, strict=True):
        expected = local.sample(given.cpu(), **on_host(options), offset=offset)
        assert_same(arrays_of(result), numpy_arrays(expected))
        assert result.replay(3) == expected.replay(3)
    with pytest.raises(logitd.InvalidArgumentError, match="needs an offset"):
        local.sample(logits, params)


def test_repeated_steps_without_a_seed_draw_afresh(local):
    logits, params = torch.zeros(4, COLUMNS).cuda(), logitd.Params(errors="return")
    results = [local.sample(logits, params) for _ in range(4)]
    assert len({tuple(result.tokens.tolist()) for result in results}) == 4
    assert local.sample(logits[2], **results[3].replay(2)).tokens == results[3].tokens[2]
    with capturing():
        logits.add_(0)  # torch warns of an empty graph.
        with pytest.raises(logitd.InvalidArgumentError, match="the seed or the offset"):
            local.sample(logits, params)


def test_host_options_beside_cuda_logits(local, logits, options):
    expected = numpy_arrays(local.sample(logits.cpu(), **on_host(options)))
    assert_same(arrays_of(local.sample(logits, **on_host(options))), expected)
    assert_same(arrays_of(local.sample(logits.cpu(), **options)), expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_filter_in_place(local, logits, dtype):
    logits = logits.to(dtype)
    expected = local.filter(logits.cpu(), top_k=50)
    assert local.filter(logits, top_k=50, inplace=True) is logits
    assert torch.equal(logits.cpu(), expected)


def test_more_rows_than_one_launch_takes(local):
    logits = torch.zeros(70000, 4)
    tokens = local.sample(logits.cuda(), seed=1, offset=0, stream=torch.tensor(5).cuda()).tokens
    assert torch.equal(tokens.cpu(), local.sample(logits, seed=1, offset=0, stream=5).tokens)


def test_logits_are_not_copied(local, logits):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    local.sample(logits, top_k=50)
    assert torch.cuda.max_memory_allocated() - before < logits.nbytes / 2


def test_failed_rows_are_named(local, logits):
    with pytest.raises(logitd.RowError, match=r"row 1 is INVALID \(top_p") as caught:
        local.sample(logits[:2], top_p=torch.tensor([0.5, 2.0]).cuda())
    assert caught.value.result.tokens.is_cuda


def test_runs_in_order_on_a_side_stream_without_waiting(local, logits, options):
    expected = numpy_arrays(local.sample(logits.cpu(), **on_host(options)))
    late, stream = torch.zeros_like(logits), torch.cuda.Stream()
    drafts, lengths = (torch.ones(4, 1, dtype=torch.int64).cuda(), torch.full((ROWS,), 99).cuda())

    def call_everything():
        late.copy_(logits)
        local.filter(late, top_p=options["top_p"], errors="return")
        local.top_k(late, 2048, lengths=lengths, errors="return")
        local.verify(late, drafts, seed=1, offset=options["offset"], errors="return")
        return local.sample(late, **options)

    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        call_everything()  # Loading a kernel, or growing torch's pool, may wait for the GPU.
        late.zero_()
        torch.cuda._sleep(BUSY_CYCLES)
        result = call_everything()
    assert not stream.query()
    stream.synchronize()
    assert_same(arrays_of(result), expected)


def test_from_a_new_thread(local, logits):
    local.sample(logits, top_k=1)
    results = []
    thread = threading.Thread(target=lambda: results.append(local.sample(logits, top_k=1)))
    thread.start()
    thread.join()
    assert results[0].tokens.tolist() == logits.float().cpu().numpy().argmax(1).tolist()


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_on_a_device_that_is_not_current(local, logits):
    tokens = local.sample(logits.to("cuda:1"), seed=1, offset=0).tokens
    assert (tokens.device.index, torch.cuda.current_device()) == (1, 0)
    assert tokens.tolist() == local.sample(logits, seed=1, offset=0).tokens.tolist()


@pytest.mark.parametrize("prepared", [False, True])
def test_graph_replays_follow_the_offset(local, logits, options, prepared):
    if prepared:
        options["min_p"] = [0.0, 0.01] * (ROWS // 2)
    arguments = {"params": logitd.Params(**options)} if prepared else options
    local.sample(logits, **arguments)
    with capturing() as graph:
        result = local.sample(logits, **arguments)
    seen = set()
    for step in range(4):
        options["offset"].fill_(step)
        graph.replay()
        expected = numpy_arrays(local.sample(logits.cpu(), **on_host(options)))
        assert_same(arrays_of(result), expected)
        seen.add(np.array2string(expected["tokens"]))
    assert len(seen) == 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1, "offset": 0}, "the seed or the offset in a CUDA tensor"),
        ({"seed": None, "offset": None}, "the seed or the offset in a CUDA tensor"),
        ({"errors": "raise"}, 'errors="return"'),
        ({"top_k": [5] * ROWS}, "every array on the logits' GPU"),
    ],
)
def test_refuses_a_capture_that_would_replay_wrongly(local, logits, options, change, message):
    with capturing():
        logits.add_(0)  # torch warns of an empty graph.
        with pytest.raises(logitd.InvalidArgumentError, match=message):
            local.sample(logits, **options | change)
