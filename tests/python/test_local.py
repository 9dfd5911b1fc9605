"""What only Local does, on the CPU."""

import concurrent.futures
import copy
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import logitd

LOGITS = np.random.default_rng(0).normal(size=(16, 2, 65536)).astype(np.float32)[:, -1]


def test_logits_are_not_copied(local):
    local.sample(LOGITS)
    tracemalloc.start()
    local.sample(LOGITS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < LOGITS[0].nbytes / 10


def test_threads_share_a_sampler_and_params(local):
    params = logitd.Params(top_k=50, seed=1)

    def tokens(step):
        return local.sample(LOGITS, params, offset=step).tokens.tolist()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(tokens, range(24))) == [tokens(step) for step in range(24)]


def test_a_copy_of_params_refers_to_its_own_arrays(local):
    top_k = np.ones(16, np.int32)
    params = logitd.Params(top_k=top_k, kept_cap=0)
    local.sample(LOGITS, params)
    duplicate = copy.deepcopy(params)
    top_k[:] = 2
    assert local.sample(LOGITS, duplicate).kept_sizes.tolist() == [1] * 16


def test_a_forked_child_can_sample():
    script = """
import os, numpy, logitd
local, logits = logitd.Local(threads=4), numpy.eye(64, 65536, dtype="float32")
local.sample(logits)
if os.fork() == 0:
    print(local.sample(logits, top_k=1).tokens.sum())
else:
    assert os.wait()[1] == 0
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=60) == b"2016\n"


def test_says_what_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "logitd._native", None)
    with pytest.raises(logitd.NotBuiltError, match="libabsl-dev"):
        logitd.Local()
