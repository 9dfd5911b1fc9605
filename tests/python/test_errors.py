"""Bad input gets an error that names its cause."""

import pickle

import numpy as np
import pytest

import logitd
from logitd import Status, TokenLists

LOGITS = np.zeros((3, 40), np.float32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": -1}, "temperature"),
        ({"temperature": "0.7"}, "temperature: must be a number"),
        ({"top_p": float("nan")}, "top_p"),
        ({"top_k": 2.5}, "top_k"),
        ({"top_k": np.ones(3)}, "top_k: must hold integers"),
        ({"top_k": [1, 2]}, "top_k: has 2 values for 3 rows"),
        ({"top_k": np.ones((3, 1), int)}, "top_k: must have one dimension"),
        ({"topk": 3}, "did you mean top_k"),
        ({"order": "vllm"}, "order: must be one of"),
        ({"errors": "ignore"}, "errors: must be one of"),
        ({"timeout": 0}, "timeout"),
        ({"seed": 1}, "offset"),
        ({"seed": [1, None, 2], "offset": [0, 0, None]}, "offset"),
        ({"seed": 2**64, "offset": 0}, "seed: must fit"),
        ({"vocab_size": 41}, "vocab_size"),
        ({"vocab_size": 0}, "vocab_size"),
        ({"n": 1025}, r"\bn\b"),
        ({"logprobs": 1025}, "logprobs"),
        ({"bitmask": np.ones((3, 40), bool)}, "bitmask: must hold int32"),
        ({"bitmask": np.ones((2, 2), np.int32)}, "bitmask"),
        ({"banned_token_ids": [40]}, "banned_token_ids"),
        ({"banned_token_ids": [1.5]}, "banned_token_ids"),
        ({"banned_token_ids": [[1], [2]]}, "banned_token_ids: has 2"),
        ({"banned_token_ids": TokenLists([1], counts=[1])}, "only output_ids"),
        ({"logit_bias": {"5": 1.0}}, "logit_bias"),
        ({"logit_bias": [1.0, 2.0, 3.0]}, "logit_bias: must be a dict"),
        ({"output_ids": TokenLists([1, 2], counts=[1])}, "shape of ids"),
        ({"params": {"top_k": 1}}, "logitd.Params"),
        ({"params": logitd.Params(top_k=1), "top_k": 2}, "top_k: given both"),
        ({"params": logitd.Params(seed=1)}, "offset"),
    ],
)
def test_malformed_options(sampler, options, message):
    with pytest.raises(logitd.InvalidArgumentError, match=message):
        sampler.sample(LOGITS, **options)


@pytest.mark.parametrize(
    "logits", [LOGITS[None], LOGITS.astype(int), LOGITS[:, :0], [[1.0], [1.0, 2.0]], None, "text"]
)
def test_malformed_logits(sampler, logits):
    with pytest.raises(logitd.InvalidArgumentError, match="logits"):
        sampler.sample(logits)


def test_malformed_calls_of_other_operations(sampler):
    for message, call in [
        ("values", lambda: sampler.filter(LOGITS, temperature=0.5)),
        ("seed", lambda: sampler.filter(LOGITS, seed=1)),
        ("inplace", lambda: sampler.filter(np.float16(LOGITS), values="processed", inplace=True)),
        ("k", lambda: sampler.top_k(LOGITS, 65537)),
        ("lengths", lambda: sampler.top_k(LOGITS, 1, lengths=[1, 2])),
        ("repeats", lambda: sampler.top_k(LOGITS, 1, lengths=[1, 2], repeats=[1, 1])),
        ("draft_ids", lambda: sampler.verify(LOGITS, [[1], [2]])),
        ("draft_probs", lambda: sampler.verify(LOGITS, [1, 2], draft_probs=LOGITS)),
    ]:
        with pytest.raises(logitd.InvalidArgumentError, match=message):
            call()


def test_failed_rows_raise_with_the_whole_result(sampler):
    logits = np.eye(4, dtype=np.float32)
    logits[1, 2] = np.nan
    options = {"temperature": [0, 0, -1, 0], "allowed_token_ids": [None, None, None, []]}
    with pytest.raises(logitd.RowError, match=r"row 2 is INVALID \(temperature") as caught:
        sampler.sample(logits, **options)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.rows == [1, 2, 3]
    assert error.statuses == [Status.NAN, Status.INVALID, Status.EMPTY]
    assert error.result.tokens.tolist() == [0, -1, -1, -1]
    result = sampler.sample(logits, errors="return", failed_token=9, **options)
    assert (result.tokens.tolist(), result.status.tolist()) == ([0, 9, 9, 9], [0, 2, 1, 3])


@pytest.mark.parametrize(
    "options",
    [
        {"banned_token_ids": [[0], [2**32], [1]]},
        {"logit_bias": [None, {-1: 1.0}, {}]},
        {"n": [1, 2000, 2]},
        {"bitmask": [[-1, -1]], "mask_index": [0, 2**32, -1]},
        {"prompt_ids": TokenLists(np.arange(9), lengths=[1, 2, 1], starts=[0, 8, 3])},
        {"prompt_ids": TokenLists(np.arange(9), lengths=[1, -1, 1])},
        {"prompt_ids": TokenLists(np.arange(9), lengths=[1, 3, 1], max_length=2)},
        {"prompt_ids": TokenLists(np.ones((3, 2), int), lengths=[1, 3, 2])},
    ],
)
def test_one_invalid_row_fails_alone(sampler, options):
    assert sampler.sample(LOGITS, errors="return", **options).status.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    "options", [{"allowed_token_ids": []}, {"bitmask": []}, {"bitmask": np.zeros((0, 2), np.int32)}]
)
def test_an_empty_constraint_allows_nothing(sampler, options):
    assert sampler.sample(LOGITS, errors="return", **options).status.tolist() == [Status.EMPTY] * 3
