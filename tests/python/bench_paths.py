"""Python's side of logitd_call_bench, which starts it with --then. It needs torch and a GPU."""

import functools
import itertools
import os
import statistics
import time

import torch

import logitd

COLUMNS = 128256
BATCHES = (1, 8, 64, 256)


def median(call):
    times = []
    end = time.perf_counter() + 0.25
    while len(times) < 10 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[3:]) * 1e6


def zipf_rows(rows):
    ranks = torch.arange(1, COLUMNS + 1).log()
    exponents = 1.1 + 1.4 * torch.rand(rows, 1)
    return (20 - exponents * ranks + torch.randn(rows, COLUMNS)).bfloat16()


def measure(client, rows, device, per_row=False, masked=False, after_kernel=False):
    logits = source = zipf_rows(rows)
    if device is not None:
        logits = client.buffer(source.shape, source.dtype, device).copy_(source)
    params = logitd.Params(
        top_k=50,
        top_p=torch.full((rows,), 0.9) if per_row else 0.9,
        bitmask=torch.full((COLUMNS // 32,), -1, dtype=torch.int32) if masked else None,
        seed=1,
    )
    steps = itertools.count()
    scratch = torch.zeros(1, device="cuda")

    def call():
        if after_kernel:
            scratch.add_(1)
        client.sample(logits, params, offset=next(steps))

    microseconds = median(call)
    expected, actual = (client.sample(x, params, offset=0).tokens for x in (source, logits))
    assert actual.tolist() == expected.tolist()
    return microseconds


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with logitd.Client(os.environ["LOGITD_TARGET"]) as client:
        path = functools.partial(functools.partial, measure, client)
        for name, time_of in {
            "inline": path(device=None),
            "shared host memory": path(device="cpu"),
            "host, p in an array": path(device="cpu", per_row=True),
            "host, with a mask": path(device="cpu", masked=True),
            "shared GPU memory": path(device="cuda"),
            "a kernel, then that": path(device="cuda", after_kernel=True),
        }.items():
            times = "".join(f"{time_of(rows):9.1f}{'':10}" for rows in BATCHES)
            print(f"{'Python, ' + name:30}{times}", flush=True)


if __name__ == "__main__":
    main()
