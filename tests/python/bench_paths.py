"""Python's lines of logitd_call_bench, which starts it with --python. It needs torch.

It is a Worker of tests/bench/call/measure.h, for the subjects of paths.h there.
"""

import functools
import itertools
import os
import statistics
import sys
import time

import numpy as np
import torch

import logitd

COLUMNS = 128256
WORDS = COLUMNS // 32
HISTORY = 512
WARM_UP, BURST = 0.004, 0.012


def run_for(call, seconds):
    times = []
    end = time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


@functools.cache
def zipf_rows(rows):
    bits = np.fromfile(os.environ["LOGITD_ROWS"], np.int16).reshape(-1, COLUMNS)
    return torch.from_numpy(bits[np.arange(rows) % len(bits)]).view(torch.bfloat16)


@functools.cache
def subject(client, line):
    """The call that a line asks for. What an engine renews at each step is passed by name."""
    rows, name = line.strip().split(" ", 1)
    rows, words = int(rows), name.split(", ")
    logits = source = zipf_rows(rows)
    fixed, sent = {"top_k": 50, "top_p": 0.9, "seed": 1}, {}
    if "masks" in words or "masks sent" in words:
        sent["bitmask"] = torch.randint(-(2**31), 2**31, (rows, WORDS), dtype=torch.int32)
    if "history" in words:
        fixed["repetition_penalty"] = 1.1
        ids = torch.randint(COLUMNS, (rows, HISTORY), dtype=torch.int32)
        sent["output_ids"] = logitd.TokenLists(ids, torch.full((rows,), HISTORY))
    if "logprobs" in words:
        fixed["logprobs"] = 5
    params, options = logitd.Params(**fixed), sent.copy()
    scratch = torch.zeros(1, device="cuda") if torch.cuda.is_available() else None
    if words[0] != "inline":
        layouts = [(source.shape, source.dtype), ((rows, WORDS), torch.int32)]
        logits, masks = client.buffers(layouts, "cuda" if words[0] == "gpu" else "cpu")
        logits.copy_(source)
        if "masks" in words:
            options["bitmask"] = masks.copy_(sent["bitmask"])
    steps = itertools.count()
    after_kernel = "after a kernel" in words

    def call():
        if after_kernel:
            scratch.add_(1)
        return client.sample(logits, params, offset=next(steps), **options)

    for step in range(6):  # The client prepares itself over the first few.
        expected = client.sample(source, params, offset=step, **sent)
        assert call().tokens.tolist() == expected.tokens.tolist()
    return call


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with logitd.Client(os.environ["LOGITD_TARGET"]) as client:
        for line in sys.stdin:
            call = subject(client, line)
            run_for(call, WARM_UP)
            print(run_for(call, BURST), flush=True)


if __name__ == "__main__":
    main()
