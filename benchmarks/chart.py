"""The README's chart of training speed."""

from matplotlib.figure import Figure

_OURS, _PEERS = "#0b6bcb", ["#c9ced6", "#9aa3af", "#5f6b7a", "#d9b38c"]


def draw(rows, peers, path):
    """A panel, with its own scale, for each of the rows that `training` prints."""
    figure = Figure((9, 3.9), layout="constrained", facecolor="white")
    figure.suptitle("Training speed, thousands of rows a second (higher is better)", fontsize=11, x=0.01, ha="left")
    for axes, row in zip(figure.subplots(2, 3).flat, rows, strict=False):
        figures = {peer: row[peer] for peer in peers if row[peer]} | {"Ranvier": row["Long run"]}
        colours = [*_PEERS[: len(figures) - 1], _OURS]
        bars = axes.barh(list(figures), list(figures.values()), color=colours, height=0.7)
        axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=9)
        axes.set(xticks=[], xlim=(0, 1.25 * max(figures.values())))
        axes.set_title(f"{row['Layers']}, batch {row['Batch']}", fontsize=9.5, loc="left")
        axes.tick_params(length=0, labelsize=9)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=130)
