"""Draws docs/speed.svg from the tables of docs/performance.md: one dot for each case."""

import re
import statistics
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"


def ratios_by_section() -> dict[str, list[float]]:
    sections = (DOCS / "performance.md").read_text(encoding="utf-8").split("\n## ")[1:]
    found = {text.split("\n")[0]: re.findall(r"\) +\| +([\d.]+)x \|", text) for text in sections}
    return {title: list(map(float, ratios)) for title, ratios in found.items() if ratios}


def main() -> None:
    sections = ratios_by_section()
    figure = Figure(figsize=(8, 0.36 * len(sections) + 0.9), layout="constrained")
    axes = figure.subplots()
    for row, ratios in enumerate(sections.values()):
        mean = statistics.geometric_mean(ratios)
        axes.plot(ratios, [row] * len(ratios), "o", color="tab:blue", alpha=0.4, markeredgewidth=0)
        axes.plot(mean, row, "|", color="black", markersize=16, markeredgewidth=2)
        axes.text(1.01, row, f"{mean:.1f}x", transform=axes.get_yaxis_transform(), va="center")
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xscale("log")
    ticks = [0.5, 1, 2, 4, 8, 16, 32]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.set_yticks(range(len(sections)), list(sections))
    axes.set_ylim(len(sections) - 0.5, -0.5)
    axes.set_xlabel("speed-up over the fastest peer: each case, and the geometric mean")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
