"""Times logitd, its GPU peers and the floor on the same inputs, and judges the targets."""

import argparse
import json
import math
import random
import sys
import time
import traceback
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import packages
import plan
import report
import torch
from native import Benchmark
from request import Request
from routes import Route, routes_for

# A route whose first timing is this many times the fastest is not timed again.
_GIVE_UP_RATIO = 1.3
# One that may be slow is first timed on one input, and on no more if it is this far behind.
_MAYBE_SLOW_SECONDS = 0.002
_HOPELESS_RATIO = 4


class PeerTimer:
    def __init__(self, benchmark: Benchmark) -> None:
        self._benchmark = benchmark
        # Keeps alive the memory pool that the next graph will reuse.
        self._last_graph: torch.cuda.CUDAGraph | None = None
        self.tracebacks: dict[str, str] = {}

    def free_memory(self) -> None:
        self._last_graph = None
        torch.cuda.empty_cache()

    def add_times(self, cell: plan.Cell) -> None:
        requests = self._benchmark.requests()
        for name, route in routes_for(requests).items():
            fastest = min(cell["peers_us"].values(), default=math.inf)
            try:
                cell["peers_us"][name] = round(self._time(route, requests, fastest), 2)
            except Exception:
                cell.setdefault("failed_routes", []).append(name)
                if name not in self.tracebacks:
                    self.tracebacks[name] = f"{report.label(cell)}\n{traceback.format_exc()}"
                    print(name, "failed on", self.tracebacks[name], file=sys.stderr)

    def _time(self, route: Route, requests: list[Request], fastest: float) -> float:
        # Calls outside a graph compile kernels, and build workspaces and parameters.
        start = time.monotonic()
        route(requests[0])
        torch.cuda.synchronize()
        if time.monotonic() - start > _MAYBE_SLOW_SECONDS:
            alone = self._benchmark.time(self._capture(route, requests[:1]), 1, give_up_above=0)
            if alone > fastest * _HOPELESS_RATIO:
                return alone
        for request in requests[1:]:
            route(request)
        graph = self._capture(route, requests)
        return self._benchmark.time(graph, len(requests), fastest * _GIVE_UP_RATIO)

    def _capture(self, route: Route, requests: list[Request]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(pool=self._last_graph.pool() if self._last_graph else None)
        try:
            for request in requests:
                route(request)
        finally:
            graph.capture_end()
        self._last_graph = graph
        return graph


def _measure(benchmark: Benchmark, peers: PeerTimer, sweep: plan.Sweep) -> Iterator[plan.Cell]:
    peers.free_memory()
    benchmark.load(sweep)
    for rows in sweep.rows:
        for mode in sweep.modes:
            if cell := benchmark.measure(mode, rows):
                cell["peers_us"] = {}
                if sweep.kind not in plan.HOSTILE_KINDS:
                    peers.add_times(cell)
                yield cell


def _sweep(text: str) -> plan.Sweep:
    kind, dtype, vocabulary, rows = text.split(":")
    return plan.Sweep(kind, dtype, int(vocabulary), tuple(int(n) for n in rows.split(",")))


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prepared", type=Path, default=Path("dist/peers"), help="of prepare.py")
    parser.add_argument("--json", type=Path, default=Path("gpu.json"), help="for the results")
    parser.add_argument("--real-logits", type=Path, help="of tests/models/make_real_logits.py")
    parser.add_argument("--seed", type=int, default=random.getrandbits(32), help="of random sizes")
    parser.add_argument(
        "--modes", nargs="+", choices=plan.MODES, default=plan.MODES, metavar="MODE"
    )
    parser.add_argument(
        "--sweeps",
        nargs="+",
        type=_sweep,
        help="such as zipf:bf16:128256:1,64; not the default set",
    )
    return parser.parse_args()


def main() -> int:
    arguments = _arguments()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU.")
    sweeps = []
    for sweep in arguments.sweeps or plan.default_sweeps(arguments.seed):
        modes = tuple(mode for mode in sweep.modes if mode in arguments.modes)
        if sweep.kind == "real" and not arguments.real_logits:
            print("Leaving out real rows, which need --real-logits.")
        elif modes:
            sweeps.append(replace(sweep, modes=modes))

    prepared = arguments.prepared.resolve()
    packages.use(prepared)
    torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
    benchmark = Benchmark(prepared, arguments.real_logits)
    peers = PeerTimer(benchmark)
    versions = json.loads((prepared / "versions.json").read_text())
    results: dict[str, Any] = {
        "device": torch.cuda.get_device_name(),
        "versions": versions | {"torch": torch.__version__, "triton": version("triton")},
        "seed": arguments.seed,
        "tracebacks": peers.tracebacks,
        "cells": [],
    }
    start = time.monotonic()
    for sweep in sweeps:
        results["cells"] += _measure(benchmark, peers, sweep)
        results["seconds"] = round(time.monotonic() - start, 1)
        # After every sweep, since a fault in a kernel ends the process.
        report.write_json(arguments.json, results)
        print(
            f"{results['seconds']:5} s: {sweep.kind} {sweep.dtype} {sweep.vocabulary}", flush=True
        )
    print(report.summary(results))
    return 0 if all(cell["equals_cpu"] for cell in results["cells"]) else 1


if __name__ == "__main__":
    sys.exit(main())
