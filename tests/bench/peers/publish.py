"""Rewrites the tables of docs/performance.md, and its chart, from the JSON beside the chart."""

import json
import re
from pathlib import Path

import chart
import report

_DOCS = Path(__file__).resolve().parents[3] / "docs"


def main() -> None:
    gpu = json.loads((_DOCS / "performance/gpu.json").read_text())
    cpu = json.loads((_DOCS / "performance/cpu.json").read_text())
    tables = {section.__name__: section(gpu) for section in report.GPU_SECTIONS}
    tables |= {section.__name__: section(cpu) for section in report.CPU_SECTIONS}
    page = _DOCS / "performance.md"
    page.write_text(
        re.sub(
            r"<!-- (\w+) -->\n.*?<!-- end -->",
            lambda block: f"<!-- {block[1]} -->\n{tables[block[1]]}\n\n<!-- end -->",
            page.read_text(),
            flags=re.DOTALL,
        )
    )
    chart.draw(gpu, _DOCS / "performance/chart.svg")


if __name__ == "__main__":
    main()
