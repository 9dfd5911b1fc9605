"""Results as Markdown tables, for the terminal and for docs/performance.md."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import plan
import targets
from plan import Cell

Results = dict[str, Any]

PEER_NAMES = {
    "flashinfer": "FlashInfer",
    "vllm": "vLLM",
    "torch": "PyTorch",
    "xgrammar": "xgrammar",
}
_WORST_LISTED = 10


def write_json(path: Path, results: Results) -> None:
    """With a line for each cell."""
    head = json.dumps({name: value for name, value in results.items() if name != "cells"})
    cells = ",\n".join(json.dumps(cell) for cell in results["cells"])
    path.write_text(f'{head[:-1]}, "cells": [\n{cells}\n]}}\n')


def label(cell: Cell) -> str:
    return f"`{cell['mode']}` {cell['kind']} {cell['dtype']} {cell['rows']}x{cell['vocabulary']}"


def microseconds(time: float) -> str:
    return f"{time:.1f}" if round(time, 1) < 100 else f"{time:,.0f}"


def peer_name(route: str) -> str:
    return PEER_NAMES[route.split("/")[0]]


def headline_cell(cells: list[Cell], mode: str, rows: int) -> Cell | None:
    """On Zipf-like bf16 rows of the main vocabulary. Verify rounds one row up to a chain."""
    wanted = (mode, "zipf", "bf16", plan.MAIN_VOCABULARY)
    for cell in cells:
        if (cell["mode"], cell["kind"], cell["dtype"], cell["vocabulary"]) == wanted and (
            cell["rows"] == rows or (mode.startswith("verify") and (rows, cell["rows"]) == (1, 4))
        ):
            return cell
    return None


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    if not lines:
        return ""
    return "\n".join([f"| {' | '.join(header)} |", "|---" * len(header) + "|", *lines])


def _times(ratio: float | None) -> str:
    return f"{ratio:.1f}x" if ratio else ""


def _compared(cells: list[Cell]) -> list[Cell]:
    return [cell for cell in cells if cell["kind"] not in plan.HOSTILE_KINDS]


def setup(results: Results) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    return (
        f"{len(results['cells'])} cells in {results['seconds']:.0f} s on one {results['device']}, "
        f"with {versions}."
    )


def verdicts(results: Results) -> str:
    def share(target: str, met: list[bool]) -> tuple[str, str, str]:
        verdict = "not run" if not met else "met" if all(met) else "**missed**"
        return target, f"{sum(met)} of {len(met)} cells", verdict

    cells = results["cells"]
    compared = _compared(cells)
    mean = targets.mean_speedup([c for c in compared if c["mode"] in plan.FILTERED_MODES])
    rows = [
        share("The same answers as the CPU", [cell["equals_cpu"] for cell in cells]),
        share(
            f"{targets.LEAST_SPEEDUP}x the fastest peer, or at the floor",
            [targets.over_target(cell) <= 1 for cell in compared],
        ),
        (
            f"{targets.LEAST_MEAN_SPEEDUP}x the fastest peer, as the geometric mean of sampling "
            "with a filter",
            f"{mean:.2f}x" if mean else "",
            "not run"
            if not mean
            else "met"
            if mean >= targets.LEAST_MEAN_SPEEDUP
            else "**missed**",
        ),
        share(
            f"All-equal and ascending rows within {targets.MOST_TIMES_FLAT}x flat ones",
            [ratio <= targets.MOST_TIMES_FLAT for _, ratio in targets.against_flat(cells)],
        ),
        share(
            f"{targets.LEAST_SPEEDUP}x HPC-Ops, or at the floor",
            [ratio <= 1 for _, ratio in targets.against_hpc_ops(cells)],
        ),
        share("The further goal: at the floor", [targets.over_floor(c) <= 1 for c in compared]),
    ]
    return _table(("Target", "Result", "Verdict"), rows)


def headline(results: Results) -> str:
    def entry(cell: Cell | None) -> str:
        if not cell:
            return ""
        peer = targets.fastest_peer(cell)
        theirs = f"{microseconds(peer[1])} {peer_name(peer[0])[0].upper()}" if peer else "none"
        mark = "" if targets.over_target(cell) <= 1 else " !"
        ours, floor = microseconds(cell["logitd_us"]), microseconds(cell["floor_us"])
        return f"**{ours}** / {theirs} / {floor}{mark}"

    rows = [
        (f"`{mode}`", *(entry(headline_cell(results["cells"], mode, n)) for n in plan.BATCH_SIZES))
        for mode in plan.MODES
    ]
    return _table(("Rows", *(f"{n:,}" for n in plan.BATCH_SIZES)), (r for r in rows if any(r[1:])))


def by_kind(results: Results) -> str:
    compared = _compared(results["cells"])
    kinds = list(dict.fromkeys(cell["kind"] for cell in compared))
    rows = []
    for mode in plan.MODES:
        if cells := [cell for cell in compared if cell["mode"] == mode]:
            means = [targets.mean_speedup([c for c in cells if c["kind"] == k]) for k in kinds]
            least = min(filter(None, map(targets.speedup, cells)), default=None)
            met = sum(targets.over_target(cell) <= 1 for cell in cells)
            rows.append((f"`{mode}`", *map(_times, (*means, least)), f"{met} of {len(cells)}"))
    return _table(("Mode", *kinds, "Least", "On target"), rows)


def worst(results: Results) -> str:
    def row(cell: Cell) -> tuple[str, ...]:
        peer = targets.fastest_peer(cell)
        return (
            label(cell),
            microseconds(cell["logitd_us"]),
            f"{microseconds(peer[1])} `{peer[0]}`" if peer else "none",
            microseconds(cell["floor_us"]),
            f"{targets.over_target(cell):.2f}",
        )

    cells = sorted(_compared(results["cells"]), key=targets.over_target, reverse=True)
    header = ("Cell", "logitd", "Fastest peer", "Floor", "Time / target")
    return _table(header, map(row, cells[:_WORST_LISTED]))


def hostile(results: Results) -> str:
    pairs = sorted(targets.against_flat(results["cells"]), key=lambda pair: pair[1], reverse=True)
    rows = [(label(c), microseconds(c["logitd_us"]), _times(ratio)) for c, ratio in pairs]
    return _table(("Cell", "logitd", "Against flat rows"), rows[: _WORST_LISTED // 2])


def hpc_ops(results: Results) -> str:
    rows = [
        (f"{c['rows']:,}", *map(microseconds, times), f"{ratio:.2f}")
        for c, ratio in targets.against_hpc_ops(results["cells"])
        for times in [(c["logitd_us"], targets.HPC_OPS_US[c["rows"]], c["floor_us"])]
    ]
    return _table(("Rows", "logitd", "HPC-Ops", "Floor", "Time / target"), rows)


def failures(results: Results) -> str:
    counts = Counter(name for cell in results["cells"] for name in cell.get("failed_routes", ()))
    rows = [
        (f"`{name}`", str(count), results["tracebacks"][name].strip().splitlines()[-1][:160])
        for name, count in counts.items()
    ]
    return _table(("Route that failed", "Cells", "First error"), rows) or "Every route ran."


def _cpu_cells(results: Results) -> list[Cell]:
    """From logitd_cpu_bench's JSON, those that llama.cpp can do."""
    cells = _compared(results["cells"])
    return [cell for cell in cells if cell["llama_cpp_us"] and cell["mode"] in plan.MODES]


def _cpu_grid(cells: list[Cell], column: str, fields: Sequence[str]) -> str:
    """A row for each mode and a column for each value of `column`, with logitd's time first."""

    def time(value: float) -> str:
        return f"{value:.2f}" if value < 1 else microseconds(value)

    def entry(cell: Cell) -> str:
        times = {**cell, "floor_us": targets.cpu_floor(cell)}
        others = "".join(f" / {time(times[field])}" for field in fields)
        mark = "" if targets.over_cpu_target(cell) <= 1 else " !"
        return f"**{time(cell['logitd_us'])}**{others}{mark}"

    entries = {
        (cell["mode"], cell[column]): entry(cell) for cell in cells if cell["dtype"] == "f32"
    }
    modes, values = (list(dict.fromkeys(names)) for names in zip(*entries, strict=True))
    header = ("Mode", *(f"{value:,}" if isinstance(value, int) else value for value in values))
    return _table(header, ((f"`{m}`", *(entries.get((m, v), "") for v in values)) for m in modes))


def _cpu_main_size(results: Results, *, other_masks: bool) -> str:
    cells = [
        cell
        for cell in _cpu_cells(results)
        if cell["vocabulary"] == plan.MAIN_VOCABULARY and ("@" in cell["kind"]) == other_masks
    ]
    shown = [cell for cell in cells if cell["kind"] != "masked"]
    return _cpu_grid(shown, "kind", ("llama_cpp_us", "floor_us"))


def cpu(results: Results) -> str:
    return _cpu_main_size(results, other_masks=False)


def cpu_sparse(results: Results) -> str:
    cells = [cell for cell in _cpu_cells(results) if cell["kind"] == "masked"]
    return _cpu_grid(cells, "vocabulary", ("llama_cpp_us", "llama_cpp_own_mask_us"))


def cpu_masks(results: Results) -> str:
    return _cpu_main_size(results, other_masks=True)


def cpu_verdicts(results: Results) -> str:
    def share(cells: list[Cell]) -> str:
        return f"{sum(targets.over_cpu_target(cell) <= 1 for cell in cells)} of {len(cells)}"

    def row(kind: str, cells: list[Cell]) -> tuple[str, ...]:
        filters = [cell for cell in cells if cell["copy_us"]]
        others = [cell for cell in cells if not cell["copy_us"]]
        last = max(others, key=targets.over_cpu_target)
        speedup = last["llama_cpp_us"] / last["logitd_us"]
        return (
            kind,
            share(others),
            f"`{last['mode']}` {last['dtype']} {last['vocabulary']}: {speedup:.1f}x",
            share(filters),
            str(sum(targets.write_misses_cpu_target(cell) for cell in filters)),
        )

    cells = _cpu_cells(results)
    kinds = dict.fromkeys(cell["kind"] for cell in cells)
    header = (
        "Rows",
        "`Sample` and `TopK` on target",
        "The furthest from it",
        "`Filter` on target",
        "Cells where one write alone misses it",
    )
    return _table(header, (row(kind, [c for c in cells if c["kind"] == kind]) for kind in kinds))


CPU_SECTIONS = (cpu, cpu_sparse, cpu_masks, cpu_verdicts)
GPU_SECTIONS = (setup, headline, by_kind, worst, hostile, hpc_ops, failures, verdicts)


def summary(results: Results) -> str:
    legend = "Microseconds a call: logitd / the fastest peer / the floor. ! misses its target."
    return "\n\n".join([legend, *filter(None, (section(results) for section in GPU_SECTIONS))])
