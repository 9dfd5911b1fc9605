"""Times logitd.Local from Python: a call's host time, and a decoding step with long histories.

Runs on a GPU if torch has one. On the CPU the first table uses tiny rows, to show the overhead.
"""

import statistics
import time

import torch

import logitd

CUDA = torch.cuda.is_available()
DEVICE = "cuda" if CUDA else "cpu"
COLUMNS = 128256


def synchronize():
    if CUDA:
        torch.cuda.synchronize()


def host_time(call, burst=50, bursts=100):
    """Median microseconds a call. Bursts are too short to fill the GPU's queue of launches."""
    times = []
    for _ in range(bursts):
        synchronize()
        start = time.perf_counter()
        for _ in range(burst):
            call()
        times.append((time.perf_counter() - start) / burst * 1e6)
    return statistics.median(times)


def zipf_logits(rows, columns):
    ranks = torch.arange(1, columns + 1, device=DEVICE)
    return (torch.randn(rows, columns, device=DEVICE) - 1.5 * ranks.log()).bfloat16()


def per_row(rows, value):
    return torch.full((rows,), value, device=DEVICE)


def row_options(rows):
    return {
        "temperature": per_row(rows, 0.7),
        "top_k": per_row(rows, 50),
        "top_p": per_row(rows, 0.9),
        "seed": torch.arange(rows, device=DEVICE),
        "errors": "return",
    }


def time_calls(local, rows):
    logits = zipf_logits(rows, COLUMNS if CUDA else 8)
    options, offset = row_options(rows), per_row(rows, 0)
    params, stepless = logitd.Params(**options, offset=offset), logitd.Params(**options)
    scalars = {"temperature": 0.7, "top_k": 50, "top_p": 0.9, "errors": "return"}
    calls = {
        "sample(logits, params)": lambda: local.sample(logits, params),
        "sample(logits, params, offset=7)": lambda: local.sample(logits, stepless, offset=7),
        "sample with five arrays by name": lambda: local.sample(logits, **options, offset=offset),
        "sample with three numbers by name": lambda: local.sample(logits, **scalars),
        "for scale: torch's logits.neg()": logits.neg,
    }
    print(f"Host time, {logits.shape[0]} x {logits.shape[1]} bf16 on {DEVICE}, in microseconds")
    for name, call in calls.items():
        print(f"  {name:36}{host_time(call):10.1f}")


def time_history_step(local, rows=256, history=30000):
    logits = zipf_logits(rows, COLUMNS)
    # Log-uniform IDs: like text, a few tokens make up much of a history.
    ids = (COLUMNS ** torch.rand(rows, history, device=DEVICE)).int() - 1
    lengths = per_row(rows, history)
    options = row_options(rows) | {"offset": 0}
    penalties = {"repetition_penalty": 1.1, "frequency_penalty": 0.1, "presence_penalty": 0.1}
    distinct = [row.unique(return_counts=True) for row in ids]
    pairs = logitd.TokenLists(
        torch.nn.utils.rnn.pad_sequence([row for row, _ in distinct], batch_first=True),
        torch.tensor([len(row) for row, _ in distinct], device=DEVICE),
        counts=torch.nn.utils.rnn.pad_sequence([n.int() for _, n in distinct], batch_first=True),
    )
    plain, penalized = logitd.Params(**options), logitd.Params(**options, **penalties)
    forms = {
        "no penalties": (plain, None, 30),
        "IDs in a matrix, with lengths": (penalized, logitd.TokenLists(ids, lengths), 30),
        "(ID, count) pairs": (penalized, pairs, 30),
        "Python lists": (penalized, ids.tolist(), 3),
    }
    print(
        f"A step of {rows} x {COLUMNS} with {history}-token histories, until done, in microseconds"
    )
    for name, (params, output_ids, repeats) in forms.items():

        def step(params=params, output_ids=output_ids):
            result = local.sample(logits, params, output_ids=output_ids)
            synchronize()
            return result

        assert not step().status.any()
        print(f"  {name:36}{host_time(step, burst=1, bursts=repeats):10.0f}")


def main():
    torch.manual_seed(0)
    local = logitd.Local()
    print(torch.cuda.get_device_name() if CUDA else local.info().devices[0]["name"])
    for rows in (1, 64) if CUDA else (1,):
        time_calls(local, rows)
    time_history_step(local)


if __name__ == "__main__":
    main()
