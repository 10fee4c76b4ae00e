"""Draws curves."""

import matplotlib
from matplotlib.figure import Figure


def losses(lines: dict[str, list[list[float]]], path: str) -> None:
    """Held-out loss against seconds, as SVG."""
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "bertsmith"})
    figure = Figure(figsize=(7.2, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, points in lines.items():
        axes.plot(*zip(*points, strict=True), marker="o", markersize=4, label=name)
    axes.set(xscale="log", xlabel="seconds", ylabel="held-out loss")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.grid(alpha=0.25)
    axes.legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})
