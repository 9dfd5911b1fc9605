"""The speed targets, and how far a cell is from each. A ratio of 1 or less meets a target."""

from statistics import geometric_mean

import plan
from plan import Cell

LEAST_SPEEDUP = 2
LEAST_MEAN_SPEEDUP = 4
MOST_TIMES_FLAT = 4
# HPC-Ops has no package. Microseconds by rows, measured apart on an H100 by the same method.
HPC_OPS_US = {1: 5.6, 8: 12.7, 64: 28.0, 256: 98.9, 1024: 361.0}


def fastest_peer(cell: Cell) -> tuple[str, float] | None:
    return min(cell["peers_us"].items(), key=lambda route: route[1], default=None)


def speedup(cell: Cell) -> float | None:
    peer = fastest_peer(cell)
    return peer[1] / cell["logitd_us"] if peer else None


def mean_speedup(cells: list[Cell]) -> float | None:
    speedups = [ratio for cell in cells if (ratio := speedup(cell))]
    return geometric_mean(speedups) if speedups else None


def over_floor(cell: Cell) -> float:
    return cell["logitd_us"] / (1.25 * cell["floor_us"] + 3)


def _over_target(cell: Cell, peer_us: float) -> float:
    by_peer = LEAST_SPEEDUP * cell["logitd_us"] / peer_us
    return min(by_peer, over_floor(cell))


def over_target(cell: Cell) -> float:
    """Twice as fast as the fastest peer, or at the floor."""
    peer = fastest_peer(cell)
    return _over_target(cell, peer[1]) if peer else over_floor(cell)


def against_hpc_ops(cells: list[Cell]) -> list[tuple[Cell, float]]:
    wanted = ("temperature", "bf16", plan.HPC_OPS_VOCABULARY)
    return [
        (cell, _over_target(cell, HPC_OPS_US[cell["rows"]]))
        for cell in cells
        if (cell["mode"], cell["dtype"], cell["vocabulary"]) == wanted
        and cell["rows"] in HPC_OPS_US
    ]


def against_flat(cells: list[Cell]) -> list[tuple[Cell, float]]:
    """Each all-equal or ascending cell, and its time as a multiple of the same on flat rows."""

    def size(cell: Cell) -> tuple[object, ...]:
        return cell["mode"], cell["dtype"], cell["vocabulary"], cell["rows"]

    flat = {size(cell): cell["logitd_us"] for cell in cells if cell["kind"] == "flat"}
    return [
        (cell, cell["logitd_us"] / flat[size(cell)])
        for cell in cells
        if cell["kind"] in plan.HOSTILE_KINDS and size(cell) in flat
    ]


def _cpu_target_us(cell: Cell) -> float:
    return cell["llama_cpp_us"] / (10 if cell["mode"] in ("temperature", "p") else 3)


def over_cpu_target(cell: Cell) -> float:
    return cell["logitd_us"] / _cpu_target_us(cell)


def write_misses_cpu_target(cell: Cell) -> bool:
    """For Filter, which has to write a row where llama.cpp writes nothing."""
    return cell["write_us"] > _cpu_target_us(cell)


def cpu_floor(cell: Cell) -> float:
    """One read, and for Filter one read and one write."""
    return cell["copy_us"] or cell["read_us"]
