"""The README's chart of training speed."""

from matplotlib.figure import Figure

_OURS, _PEERS = "#0b6bcb", ["#c9ced6", "#9aa3af", "#5f6b7a", "#d9b38c"]


def draw(speeds, path):
    """`speeds[workload][contestant]` is in thousands of rows a second. Each panel has its own scale."""
    figure = Figure((9, 3.9), layout="constrained", facecolor="white")
    figure.suptitle("Training speed, thousands of rows a second (higher is better)", fontsize=11, x=0.01, ha="left")
    for axes, (title, figures) in zip(figure.subplots(2, 3).flat, speeds.items(), strict=False):
        colours = [*_PEERS[: len(figures) - 1], _OURS]
        bars = axes.barh(list(figures), list(figures.values()), color=colours, height=0.7)
        axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=9)
        axes.set(xticks=[], xlim=(0, 1.25 * max(figures.values())))
        axes.set_title(title, fontsize=9.5, loc="left")
        axes.tick_params(length=0, labelsize=9)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=130)
