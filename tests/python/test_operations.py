"""Each option reaches the library, and means what the manual says."""

import numpy as np
import pytest

import logitd

INF = np.inf
LOGITS = np.log(np.array([[0.4, 0.3, 0.2, 0.1]], np.float32))
FLAT = np.zeros((6, 5000), np.float32)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"top_k": 2}, [0, 1]),
        ({"top_p": 0.75}, [0, 1, 2]),
        ({"min_p": 0.6}, [0, 1]),
        ({"top_k": 2, "top_p": 0.5}, [0]),
        ({"top_k": 2, "top_p": 0.5, "order": "joint"}, [0, 1]),
        ({"min_p": 0.6, "top_p": 0.5, "order": ["min_p_first"]}, [0]),
        ({"temperature": 0.25, "top_p": 0.6}, [0]),
        ({"temperature": 0.25, "top_p": 0.6, "order": "temperature_last"}, [0, 1]),
        ({"vocab_size": 3}, [0, 1, 2]),
        ({"bitmask": [0b1010]}, [1, 3]),
        ({"bitmask": np.array([[1], [0b1100]], np.uint32), "mask_index": 1}, [2, 3]),
        ({"bitmask": [[1]], "mask_index": [None]}, [0, 1, 2, 3]),
        ({"allowed_token_ids": {3, 1}, "banned_token_ids": [[1]]}, [3]),
        ({"logit_bias": {0: -INF, 3: 5}, "top_k": 2}, [1, 3]),
        ({"prompt_ids": [0], "repetition_penalty": 2, "top_k": 2}, [1, 2]),
        ({"prompt_mask": [1], "repetition_penalty": 2, "top_k": 2}, [1, 2]),
        ({"output_ids": [0, 0], "frequency_penalty": 0.5, "top_k": 2}, [1, 2]),
        ({"output_ids": [0, 0], "presence_penalty": 0.5, "top_k": 2}, [0, 1]),
        (
            {
                "output_ids": logitd.TokenLists([0], counts=[2]),
                "frequency_penalty": 0.5,
                "top_k": 2,
            },
            [1, 2],
        ),
    ],
)
def test_shaping(sampler, options, kept):
    result = sampler.sample(LOGITS, kept_cap=4, **options)
    assert result.kept_ids[0, : result.kept_sizes[0]].tolist() == kept
    filtered = sampler.filter(LOGITS, values="original", **options)
    np.testing.assert_array_equal(filtered, np.where(np.isin(range(4), kept), LOGITS, -INF))


def test_details(sampler):
    options = {"temperature": 0, "logprobs": 2, "logprob_token_ids": [3], "entropy": True}
    result = sampler.sample(LOGITS, banned_token_ids=[0], **options)
    assert (result.tokens.tolist(), result.ranks.tolist()) == ([1], [2])
    assert result.top_ids.tolist() == [[0, 1]]
    np.testing.assert_allclose(result.logprobs, LOGITS[:, 1], atol=1e-5)
    np.testing.assert_allclose(result.top_logprobs, LOGITS[:, :2], atol=1e-5)
    np.testing.assert_allclose(result.named_logprobs, LOGITS[:, 3:], atol=1e-5)
    np.testing.assert_allclose(result.entropy, -(np.exp(LOGITS) * LOGITS).sum(1), atol=1e-5)
    result = sampler.sample(LOGITS, top_k=2, logprobs=1, logprob_mode="processed")
    np.testing.assert_allclose(result.top_logprobs, np.log([[4 / 7]]), atol=1e-5)


def test_kept_set_past_the_cap(sampler):
    result = sampler.sample(np.repeat(LOGITS, 3, 0), top_k=[2, 3, 3], kept_cap=[2, 2, None])
    assert result.kept_sizes.tolist() == [2, 3, 0]
    assert result.kept_overflow.tolist() == [False, True, False]


def test_shapes_of_tokens(sampler):
    result = sampler.sample(FLAT)
    assert (result.tokens.shape, result.tokens.dtype, result.logprobs) == ((6,), np.int64, None)
    assert sampler.sample(FLAT, n=1, logprobs=0).logprobs.shape == (6, 1)
    assert (sampler.sample(FLAT[:2], n=[1, 3]).tokens >= 0).sum(1).tolist() == [1, 3]
    assert sampler.sample(FLAT[:0], n=2, top_k=[5]).tokens.shape == (0, 2)


def test_seeds(sampler):
    def tokens(**options):
        return sampler.sample(FLAT, **options).tokens.tolist()

    assert len(set(tokens(seed=1, offset=0))) == 6
    assert len(set(tokens(seed=[1], offset=0))) == 1
    assert tokens(seed=-1, offset=-2) == tokens(seed=2**64 - 1, offset=2**64 - 2)
    assert tokens(seed=1, offset=0) != tokens(seed=1, offset=1)
    assert tokens() != tokens()
    first, second = (tokens(seed=[1, None] * 3, offset=0) for _ in range(2))
    assert first[::2] == second[::2] and first[1::2] != second[1::2]


@pytest.mark.parametrize(
    "options",
    [{}, {"seed": 5, "offset": 2, "stream": -3}, {"seed": [1, None] * 3, "offset": range(6)}],
)
def test_replay_of_one_row(sampler, options):
    result = sampler.sample(FLAT, **options)
    alone = [sampler.sample(FLAT[row], **result.replay(row)).tokens[0] for row in range(6)]
    assert alone == result.tokens.tolist()


def test_filter_processed(sampler):
    filtered = sampler.filter(LOGITS.astype(np.float16), top_k=2, values="processed")
    assert filtered.dtype == np.float32
    np.testing.assert_allclose(np.exp(filtered), [[4 / 7, 3 / 7, 0, 0]], atol=1e-3)


def test_top_k(sampler):
    scores = np.tile(np.array([1, 5, 3, 5, 9], np.float32), (3, 1))
    result = sampler.top_k(scores, 3, lengths=[4, 2], repeats=[1, 2])
    assert result.indices.tolist() == [[1, 3, 2], [1, 0, -1], [1, 0, -1]]
    assert result.values[1].tolist() == [5, 1, -INF]
    result = sampler.top_k(scores[0], 3, lowest_first=True, threshold=5, fill=7, values=False)
    assert (result.indices.tolist(), result.values) == ([[0, 2, 7]], None)
    assert sorted(sampler.top_k(scores, 3, sorted=False).indices[0]) == [1, 3, 4]


def test_verify(sampler):
    logits = np.eye(10, dtype=np.float32)[[4, 9, 2, 5, 0]] * 100
    result = sampler.verify(logits, draft_ids=[[4, 9], [7]], seed=[1, 2], offset=0, logprobs=0)
    assert result.tokens.tolist() == [[4, 9, 2], [5, -1, -1]]
    assert result.counts.tolist() == [2, 0]
    assert result.ranks.tolist() == [[1, 1, 1], [1, 0, 0]]
    stacked = sampler.verify(logits[:4].reshape(2, 2, 10), np.array([[4], [3]]))
    assert stacked.tokens.tolist() == [[4, 9], [2, -1]]
    assert sampler.verify(logits[:3], [4, 9]).tokens.tolist() == [[4, 9, 2]]
    assert sampler.verify(logits[0], []).tokens.tolist() == [[4]]
    assert sampler.verify(logits[:3], [[4], None]).tokens.tolist() == [[4, 9], [2, -1]]


def test_params_follow_arrays_and_copy_lists(sampler):
    logits = np.repeat(LOGITS, 2, 0)
    # An int32 array is read where it is; an int16 one is converted for each call.
    for top_k in (np.array([1, 2], np.int32), np.array([1, 2], np.int16)):
        banned = [0]
        params = logitd.Params(top_k=top_k, banned_token_ids=banned, kept_cap=4)
        banned.append(1)
        assert sampler.sample(logits, params).kept_sizes.tolist() == [1, 2]
        top_k[0] = 3
        assert sampler.sample(logits, params).kept_sizes.tolist() == [3, 2]


def test_params_serve_any_batch_size_with_fresh_seeds_and_outputs(sampler):
    params = logitd.Params(temperature=[0.5])
    first, second = (sampler.sample(FLAT, params).tokens for _ in range(2))
    assert first.tolist() != second.tolist()
    assert sampler.sample(FLAT[:2], params, n=3).tokens.shape == (2, 3)


def test_info(sampler):
    info = sampler.info()
    assert info.version and info.devices[0]["name"] and info.limits["max_rows"] == 65536
