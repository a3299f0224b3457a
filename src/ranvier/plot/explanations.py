"""Shapley values: for one row, for all rows, and for one column."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.dates import ConciseDateFormatter

from ranvier.arguments import check_count
from ranvier.arrays import Array
from ranvier.estimators.tabular.explanation.result import Explanation, by_category, cell_text
from ranvier.plot.canvas import BLUE, RED, axes

_GREY = "#8c8c8c"
_LOW_TO_HIGH = LinearSegmentedColormap.from_list("low to high", [BLUE, "#b9a3c9", RED]).with_extremes(bad=_GREY)
_MOST_DOTS, _MOST_CATEGORIES, _LONGEST_LABEL = 3000, 20, 40


def waterfall(explanation: Explanation, *, max_columns: int = 10, ax: Axes | None = None) -> Axes:
    """Draw how one row's columns lead from the base value to its prediction.

    Parameters
    ----------
    explanation : Explanation
        Of one row and one output, such as ``why[0]`` or ``why[0, :, 2]``.
    max_columns : int, default=10
        The columns with less effect than these share one bar.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> X = {"size": [30, 45, 52, 61, 70, 88] * 4, "garden": ["no", "yes", "no"] * 8}
    >>> why = rv.TabularRegressor("fast", random_state=0).fit(X, [3, 5, 5, 6, 8, 9] * 4).explain(X)
    >>> rv.plot.waterfall(why[0]).figure.savefig("row.png")
    """
    why = _one_output(explanation)
    why = why[0] if why.values.ndim == 2 and len(why) == 1 else why
    if why.values.ndim != 1 or isinstance(why.feature_names, str):
        raise ValueError(f"Pass one row's explanation, such as why[0]. This one has shape {why.shape}.")
    shown, rest = np.split(np.argsort(-abs(why.values), kind="stable"), [check_count("max_columns", max_columns)])
    steps = why.values[shown].tolist() + [why.values[rest].sum()] * bool(len(rest))
    labels = [
        f"{_short(why.feature_names[at])} = {_short(cell_text(why.display_data[at]))}".removesuffix(" = ")
        for at in shown
    ]
    labels += [f"{len(rest):,} other column{'s' * (len(rest) > 1)}"] * bool(len(rest))
    ends = why.base_values + np.cumsum(steps[::-1])[::-1]
    ax, places = axes(ax, (7, 1.5 + 0.35 * len(steps))), np.arange(len(steps))
    bars = ax.barh(places, steps, 0.7, ends - steps, color=[RED if step > 0 else BLUE for step in steps])
    for bar, step, end, place in zip(bars, steps, ends, places, strict=True):
        bar.sticky_edges.x.clear()
        ax.annotate(
            f"{step:+,.0f}" if abs(step) >= 100 else f"{step:+.3g}",
            (max(end, end - step), place),
            (4, 0),
            textcoords="offset points",
            va="center",
            fontsize="small",
        )
    ax.vlines(ends[1:], places[:-1], places[1:], _GREY, linewidth=0.6, zorder=0)
    ax.axvline(why.base_values, color=_GREY, linestyle=":", zorder=0)
    ax.set_yticks(places, labels, parse_math=False)
    ax.margins(x=0.15, y=0.03)
    ax.invert_yaxis()
    ax.set_xlabel(why.output_names[0], parse_math=False)
    ax.set_title(f"From {_figure(why.base_values)} on average to {_figure(ends[0])}")
    return _tidied(ax)


def beeswarm(explanation: Explanation, *, max_columns: int = 12, ax: Axes | None = None) -> Axes:
    """Draw every row's value for each of the main columns, coloured by its cell. Categories and missing cells are grey.

    Parameters
    ----------
    explanation : Explanation
        Of one output, such as ``why`` or ``why[:, :, 2]``. Up to 3,000 of its rows are drawn.
    max_columns : int, default=12
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> X = {"size": [30, 45, 52, 61, 70, 88] * 4, "garden": ["no", "yes", "no"] * 8}
    >>> why = rv.TabularRegressor("fast", random_state=0).fit(X, [3, 5, 5, 6, 8, 9] * 4).explain(X)
    >>> rv.plot.beeswarm(why).figure.savefig("rows.png")
    """
    why = _many_rows(explanation)
    shown = np.argsort(-abs(why.values).mean(axis=0), kind="stable")[: check_count("max_columns", max_columns)]
    why, ax = _sample(why), axes(ax, (7, 1.3 + 0.4 * len(shown)))
    width = np.ptp(why.values[:, shown]) / 100 or 1
    for place, column in enumerate(shown):
        own = why[:, column]
        colours = np.full(len(own), np.nan) if own.kinds == "category" else _percentiles(own.data)
        heights = place + _swarmed(own.values, width)
        dots = ax.scatter(
            own.values, heights, 9, colours, cmap=_LOW_TO_HIGH, vmin=0, vmax=1, linewidths=0, plotnonfinite=True
        )
    ax.axvline(0, color=_GREY, linewidth=0.8, zorder=0)
    ax.set_yticks(range(len(shown)), [_short(why.feature_names[at]) for at in shown], parse_math=False)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.set_xlabel(f"effect on {why.output_names[0]}", parse_math=False)
    ax.figure.colorbar(dots, ax=ax, aspect=40).set_ticks([0, 1], labels=["low", "high"])
    return _tidied(ax)


def effect(explanation: Explanation, column: str | int, *, ax: Axes | None = None) -> Axes:
    """Draw one column's Shapley values against its cells. The scatter at one cell comes from interactions.

    Parameters
    ----------
    explanation : Explanation
        Of one output, such as ``why`` or ``why[:, :, 2]``. Up to 3,000 of its rows are drawn.
    column : str or int
        A name or a position. Of categories, the 20 commonest are drawn.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> X = {"size": [30, 45, 52, 61, 70, 88] * 4, "garden": ["no", "yes", "no"] * 8}
    >>> why = rv.TabularRegressor("fast", random_state=0).fit(X, [3, 5, 5, 6, 8, 9] * 4).explain(X)
    >>> rv.plot.effect(why, "size").figure.savefig("size.png")
    """
    own = _sample(_many_rows(explanation))[:, column]
    if own.kinds == "text":
        raise ValueError(f"{own.feature_names!r} is free text, whose cells have no order. See it in the beeswarm.")
    ax = axes(ax)
    style: dict[str, Any] = {"s": 10, "color": BLUE, "alpha": 0.5, "linewidths": 0}
    cells, values = (ax.yaxis, ax.xaxis) if own.kinds == "category" else (ax.xaxis, ax.yaxis)
    if own.kinds == "category":
        groups = by_category(own, _MOST_CATEGORIES)
        for place, each in enumerate(groups.values()):
            ax.scatter(each, place + _swarmed(each, np.ptp(own.values) / 60 or 1), **style)
        ax.set_yticks(range(len(groups)), list(map(_short, groups)), parse_math=False)
        ax.set_ylim(len(groups) - 0.4, -0.6)
        ax.axvline(0, color=_GREY, linewidth=0.8, zorder=0)
    else:
        is_known = np.isfinite(own.data)
        known = own.data[is_known]
        ax.scatter(known.astype("M8[s]") if own.kinds == "date" else known, own.values[is_known], **style)
        ax.axhline(0, color=_GREY, linewidth=0.8, zorder=0)
        if own.kinds == "date":
            ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
        if not is_known.all():
            ax.axhline(own.values[~is_known].mean(), color=RED, linestyle="--", label="missing, on average")
            ax.legend()
    cells.set_label_text(_short(own.feature_names), parse_math=False)
    values.set_label_text(f"effect on {own.output_names[0]}", parse_math=False)
    return _tidied(ax)


def _one_output(why: Explanation) -> Explanation:
    if not isinstance(why, Explanation):
        raise TypeError(f"Pass the Explanation that a model's explain returns, not {type(why).__name__}.")
    if why.values.ndim == np.ndim(why.data):
        return why
    if why.shape[-1] > 1:
        raise ValueError(f"This explains {why.shape[-1]} outputs. Choose one, as in why[..., 0].")
    return why[..., 0]


def _many_rows(explanation: Explanation) -> Explanation:
    why = _one_output(explanation)
    if why.values.ndim != 2 or not why.values.size:
        raise ValueError(f"Pass the explanation of some rows and columns. This one has shape {why.shape}.")
    return why


def _sample(why: Explanation) -> Explanation:
    """In a random order, so that no part of the table is drawn on top."""
    return why[np.random.default_rng(0).permutation(len(why))[:_MOST_DOTS]]


def _percentiles(cells: Array) -> Array:
    """From 0 for the lowest cell to 1 for the highest, evenly by rank."""
    ordered = np.sort(cells[np.isfinite(cells)])
    ranks = np.searchsorted(ordered, cells) + np.searchsorted(ordered, cells, "right")
    ranks = np.where(np.isfinite(cells), ranks, np.nan)
    scaled: Array = (ranks - np.nanmin(ranks)) / (np.nanmax(ranks) - np.nanmin(ranks) or 1) if len(ordered) else ranks
    return scaled


def _swarmed(values: Array, width: float) -> Array:
    """Offsets that pile up the dots of each bin of this width, on both sides in turn."""
    bins = np.round(values / width)
    order = np.argsort(bins, kind="stable")
    ranks = np.empty(len(values), int)
    ranks[order] = np.arange(len(values)) - np.searchsorted(bins[order], bins[order])
    heights = (ranks + 1) // 2 * np.where(ranks % 2, 1, -1)
    offsets: Array = 0.38 * heights / max(abs(heights).max(), 6)
    return offsets


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def _tidied(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    return ax
