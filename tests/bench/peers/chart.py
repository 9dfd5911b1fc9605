"""Draws logitd beside the fastest peer and the floor."""

from pathlib import Path

import plan
import report
import targets
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_MODES = {
    "greedy": "Greedy",
    "temperature": "Temperature",
    "k_p": "Top-k 50 + top-p 0.9",
    "p": "Top-p 0.9",
    "min_p": "Min-p 0.05",
    "k1000": "Top-k 1,000",
    "mixed": "Mixed batch",
    "logprobs": "Top-20 logprobs",
    "filter": "Filter",
    "top_k": "TopK 2,048, sorted",
    "verify_probs": "Verify",
}
_BATCH_SIZES = (1, 64, 1024)
_BAR = 0.38
_STYLE = {"font.size": 9, "svg.hashsalt": "logitd"}  # The salt makes the file reproducible.


def _panel(axes: Axes, cells: list[plan.Cell], rows: int) -> None:
    for place, mode in enumerate(_MODES):
        cell = report.headline_cell(cells, mode, rows)
        if not cell or not (peer := targets.fastest_peer(cell)):
            continue
        above, below = place - _BAR / 2, place + _BAR / 2
        ours = axes.barh(above, cell["logitd_us"], _BAR, color="#1f6feb", label="logitd")
        theirs = axes.barh(below, peer[1], _BAR, color="#c4c9d0", label="Fastest peer")
        axes.vlines(cell["floor_us"], place - _BAR, place + _BAR, "#111", lw=1, label="Floor")
        text = f"{report.microseconds(cell['logitd_us'])}  ({targets.speedup(cell):.1f}x)"
        axes.bar_label(ours, [text], padding=3, size=8, color="#1450a8", weight="bold")
        text = f"{report.microseconds(peer[1])}  {report.peer_name(peer[0])}"
        axes.bar_label(theirs, [text], padding=3, size=8, color="#555")
    axes.set_title("1 row" if rows == 1 else f"{rows:,} rows", loc="left", weight="bold")
    axes.set_xlim(0, axes.get_xlim()[1] * 1.5)
    axes.set_xticks([])
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw(results: report.Results, path: Path) -> None:
    with rc_context(_STYLE):
        figure = Figure(figsize=(10, 5.4), layout="constrained")
        panels = figure.subplots(1, len(_BATCH_SIZES), sharey=True)
        for axes, rows in zip(panels, _BATCH_SIZES, strict=True):
            _panel(axes, results["cells"], rows)
        panels[0].set_yticks(range(len(_MODES)), _MODES.values())
        panels[0].set_ylim(len(_MODES) - 0.5, -0.5)
        handles, labels = panels[0].get_legend_handles_labels()
        legend = dict(sorted(zip(labels, handles, strict=True), key=lambda p: p[0] != "logitd"))
        figure.legend(legend.values(), legend, loc="outside lower center", ncols=3, frameon=False)
        figure.suptitle(
            f"Microseconds a call, lower is better: {results['device']}, "
            f"bf16, {plan.MAIN_VOCABULARY:,} tokens a row, cold L2"
        )
        figure.savefig(path, metadata={"Date": None})
