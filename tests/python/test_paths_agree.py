"""Local, the clients and split batches give the same arrays, bit for bit."""

import numpy as np
import pytest
from cases import OPERATIONS, Case, arrays_of, assert_same
from servers import running_server

import logitd

SEEDS = range(40)


@pytest.fixture(scope="module")
def small_client():
    """A client of a server whose messages hold only a few rows of 4,001 columns."""
    with running_server("--max_message_bytes=300000") as target, logitd.Client(target) as client:
        yield client


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("remote", ["client", "async_client"])
def test_clients_equal_local(request, local, remote, operation):
    for seed in SEEDS:
        case = Case(operation, seed)
        assert_same(case.run(request.getfixturevalue(remote)), case.run(local))


@pytest.mark.parametrize("operation", OPERATIONS)
def test_split_batches_equal_whole_ones(small_client, local, operation):
    for seed in SEEDS:
        case = Case(operation, seed, rows=45, columns=4001)
        assert case.logits.nbytes > 300000
        assert_same(case.run(small_client), case.run(local))


@pytest.mark.parametrize("operation", OPERATIONS)
def test_tensors_equal_numpy(sampler, torch, operation):
    for seed in SEEDS[:10]:
        case = Case(operation, seed)
        result = case.run(sampler, torch.from_numpy)
        assert all(isinstance(array, torch.Tensor) for array in result.values())
        assert_same(result, case.run(sampler))


@pytest.mark.parametrize("operation", ["sample", "filter", "verify"])
def test_params_equal_keywords(sampler, operation):
    for seed in SEEDS[:15]:
        case = Case(operation, seed)
        fixed = case.options.copy()
        names = ["draft_ids", "draft_probs", *(["offset", "bitmask", "top_k"] if seed % 2 else [])]
        step = {name: fixed.pop(name) for name in names if name in fixed}
        params = logitd.Params(**fixed)
        for _ in range(2):
            result = getattr(sampler, operation)(case.logits, params=params, **step)
            assert_same(arrays_of(result), case.run(sampler))


def test_split_batch_keeps_one_fresh_seed_and_row_numbers(small_client, local):
    logits = np.zeros((100, 4001), np.float32)
    output_ids = [[4001 if row == 93 else 0] for row in range(100)]
    with pytest.raises(logitd.RowError, match=r"row 93 is INVALID \(output_ids") as caught:
        small_client.sample(logits, output_ids=output_ids)
    result = caught.value.result
    again = local.sample(logits, output_ids=output_ids, errors="return", **result.replay(0))
    np.testing.assert_array_equal(result.tokens, again.tokens)


def test_split_batch_still_checks_sizes(small_client):
    logits = np.zeros((100, 4001), np.float32)
    with pytest.raises(logitd.InvalidArgumentError, match="bitmask"):
        small_client.sample(logits, bitmask=np.ones((101, 126), np.int32))
    with pytest.raises(logitd.InvalidArgumentError, match="draft_ids"):
        small_client.verify(logits, [[1]] * 49)
    with pytest.raises(logitd.InvalidArgumentError, match="repeats"):
        small_client.top_k(logits, 1, lengths=[3, 4], repeats=[50, 51])


def test_more_rows_than_one_call_takes(sampler):
    logits = np.zeros((70000, 4), np.float16)
    tokens = sampler.sample(logits, seed=1, offset=0).tokens
    tail = sampler.sample(logits[65000:], seed=1, offset=0, stream=65000).tokens
    np.testing.assert_array_equal(tokens[65000:], tail)
