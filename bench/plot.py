"""The picture of accuracy against throughput, drawn from the table in docs/benchmarks.md."""

from __future__ import annotations

import re
from pathlib import Path

from matplotlib.figure import Figure

from bayesgate.console import console

DOCS = Path(__file__).parents[1] / "docs"
BAYESIAN = {"Chatzimichail et al., LeNet-5": (80, 99.35), "Chatzimichail et al., FC3L": (635, 98.21)}
PLAIN = {"int8 LeNet-5": (5_565, 99.12), "FINN": (118_883, 98.47)}
FASTEST_PLAIN = ("FINN, 92.96%", 958_413)
BYNQNET = 131_000
_FLOOR = 98.0
_ROW = re.compile(r"^(?=.* (\d\d\.\d\d)%)\| `([\w-]+)`[^|]*\| ([\d,]+) \|", re.MULTILINE)


def ours() -> dict[str, tuple[int, float]]:
    section = (DOCS / "benchmarks.md").read_text().partition("## Network cores")[2].partition("\n## ")[0]
    rows = sorted(
        (int(rate.replace(",", "")), float(share), name) for share, name, rate in _ROW.findall(section)
    )
    return {name: (rate, share) for rate, share, name in rows}  # The fastest core of each.


def main() -> None:
    figure = Figure(figsize=(8.5, 4), layout="constrained")
    axes = figure.subplots()
    for points, label, marker, colour in (
        (ours(), "bayesgate: simulated or planned, at an assumed 100 MHz", "o", "C0"),
        (BAYESIAN, "Published, Bayesian: measured on a board", "s", "C1"),
        (PLAIN, "Published, no uncertainty: measured on a board", "^", "0.45"),
    ):
        axes.scatter(*zip(*points.values(), strict=True), label=label, marker=marker, color=colour, zorder=3)
        for name, place in points.items():
            axes.annotate(name, place, (0, 6), textcoords="offset points", ha="center", size=8, color=colour)
    name, rate = FASTEST_PLAIN
    arrow = {"arrowstyle": "->", "color": "0.45"}
    axes.annotate(name, (rate, _FLOOR), (rate, 98.2), ha="center", fontsize=8, color="0.45", arrowprops=arrow)
    axes.vlines(BYNQNET, _FLOOR, 98.25, color="C1", linestyles="dotted")
    axes.text(BYNQNET, 98.27, "BYNQNet's rate", ha="center", fontsize=8, color="C1")
    axes.set(xscale="log", xlim=(20, 6e6), ylim=(_FLOOR, 100))
    axes.set(xlabel="MNIST images a second, on the xc7z020", ylabel="Accuracy, %")
    axes.legend(loc="upper left", fontsize=8, frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.png", dpi=130)
    console.print("Wrote docs/speed.png")
