"""Logits are taken as they come, and results come back in kind."""

import ml_dtypes
import numpy as np
import pytest

import logitd

# Small integers, which every dtype holds exactly.
BASE = np.random.default_rng(0).integers(-8, 8, (4, 257)).astype(np.float32)
OPTIONS = {"seed": 3, "offset": 0, "top_p": 0.9}


def misaligned(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(4, -1)


NUMPY_FORMS = {
    "float32": lambda a: a.copy(),
    "float16": lambda a: a.astype(np.float16),
    "bfloat16": lambda a: a.astype(ml_dtypes.bfloat16),
    "float64": lambda a: a.astype(np.float64),
    "big_endian": lambda a: a.astype(">f4"),
    "fortran": np.asfortranarray,
    "fortran_bfloat16": lambda a: np.asfortranarray(a.astype(ml_dtypes.bfloat16)),
    "last_position": lambda a: np.stack([a + 1, a], 1)[:, -1],
    "every_other_column": lambda a: np.repeat(a, 2, 1)[:, ::2],
    "reversed_rows": lambda a: a[::-1].copy()[::-1],
    "misaligned": misaligned,
}
TORCH_FORMS = {
    "bfloat16": lambda t: t.bfloat16(),
    "float64": lambda t: t.double(),
    "last_position": lambda t: t.bfloat16()[:, None].repeat(1, 3, 1)[:, -1],
    "transposed": lambda t: t.bfloat16().T.contiguous().T,
    "requires_grad": lambda t: t.clone().requires_grad_() * 1,
}


@pytest.mark.parametrize("form", NUMPY_FORMS)
def test_numpy_forms(sampler, form):
    logits = NUMPY_FORMS[form](BASE)
    expected = sampler.filter(BASE, top_k=9)
    tokens = sampler.sample(logits, **OPTIONS).tokens
    assert tokens.tolist() == sampler.sample(BASE, **OPTIONS).tokens.tolist()
    filtered = sampler.filter(logits, top_k=9)
    assert filtered.dtype.name == logits.dtype.name
    np.testing.assert_array_equal(filtered.astype(np.float32), expected)
    np.testing.assert_array_equal(logits.astype(np.float32), BASE)
    assert sampler.filter(logits, top_k=9, inplace=True) is logits
    np.testing.assert_array_equal(logits.astype(np.float32), expected)


@pytest.mark.parametrize("form", TORCH_FORMS)
def test_torch_forms(sampler, torch, form):
    logits = TORCH_FORMS[form](torch.tensor(BASE))
    expected = torch.from_numpy(sampler.filter(BASE, top_k=9)).to(logits.dtype)
    tokens = sampler.sample(logits, **OPTIONS).tokens
    assert tokens.dtype == torch.int64
    assert tokens.tolist() == sampler.sample(BASE, **OPTIONS).tokens.tolist()
    torch.testing.assert_close(sampler.filter(logits, top_k=9), expected, rtol=0, atol=0)
    assert sampler.filter(logits, top_k=9, inplace=True) is logits
    assert torch.equal(logits, expected)


def test_single_row_lists_and_broadcasts(sampler):
    expected = sampler.sample(np.tile(BASE[0], (3, 1)), **OPTIONS).tokens.tolist()
    assert sampler.sample(BASE[0], **OPTIONS).tokens.tolist() == expected[:1]
    assert sampler.sample(BASE[0].tolist(), **OPTIONS).tokens.tolist() == expected[:1]
    broadcast = np.broadcast_to(BASE[0], (3, 257))
    assert sampler.sample(broadcast, **OPTIONS).tokens.tolist() == expected
    row = BASE[0].copy()
    filtered = sampler.filter(row, top_k=3)
    assert filtered.shape == (257,)
    np.testing.assert_array_equal(sampler.filter(row, top_k=3, inplace=True), filtered)
    with pytest.raises(logitd.InvalidArgumentError, match="inplace"):
        sampler.filter(broadcast, top_k=3, inplace=True)


def test_filter_keeps_every_bit_of_float64(sampler):
    assert sampler.filter(np.array([0.1, 0.3, 0.2]), top_k=2).tolist() == [-np.inf, 0.3, 0.2]


def test_numpy_scalars_and_narrow_arrays_as_options(sampler):
    result = sampler.sample(
        BASE,
        top_p=np.full(4, 0.9),
        temperature=np.float16(1),
        top_k=np.zeros(4, np.uint8),
        seed=np.uint64(3),
        offset=np.array(0),
        banned_token_ids=np.array([]),
    )
    assert result.tokens.tolist() == sampler.sample(BASE, **OPTIONS).tokens.tolist()


def test_autograd_notices_filter_in_place(sampler, torch):
    logits = torch.tensor(BASE, requires_grad=True).exp()
    sampler.filter(logits, top_k=3, inplace=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        logits.sum().backward()
