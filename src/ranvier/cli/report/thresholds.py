"""For two classes: the ROC and precision-recall curves, and a table of thresholds."""

from collections.abc import Iterator

import numpy as np

from ranvier.arrays import Floats
from ranvier.cli.report.charts import Axis, Chart
from ranvier.cli.report.markup import section, table
from ranvier.data.remarks import shown
from ranvier.metrics.thresholds import Thresholds

_MOST_POINTS = 300
#: The table has a threshold for about each of these recalls.
_RECALLS = (0.1, 0.25, 0.5, 0.75, 0.9, 0.97)


def threshold_sections(cuts: Thresholds, current: float, positive: str) -> Iterator[str]:
    if not cuts.has_both_classes:
        return
    place, (auc, average), rate = cuts.place(current), cuts.areas(), cuts.precision[-1]
    dot = f"The dot is the threshold of {current:.3g}." if place else f"The threshold of {current:.3g} flags nobody."
    chart = _curve("ROC curve", ("False positive rate", "Recall"), cuts.false_positive_rate, cuts.recall, place)
    chart.line((0, 1), (0, 1), "ideal")
    yield section("ROC curve", f"The area is {auc:.3f}, and guessing follows the dashed line. {dot}", chart.svg())
    chart = _curve("Precision against recall", ("Recall", "Precision"), cuts.recall, cuts.precision, place)
    chart.line((0, 1), (rate, rate), "ideal")
    advice = f"The average precision is {average:.3f}, and guessing gives the dashed line. {dot}"
    yield section("Precision against recall", advice, chart.svg())
    yield _table(cuts, current, positive)


def _curve(description: str, titles: tuple[str, str], x: Floats, y: Floats, place: int) -> Chart:
    chart = Chart(description, Axis(titles[0], (0, 1)), Axis(titles[1], np.append(y, 0)))
    # Points are kept evenly along the curve, since a rare class's curve bends within its first few rows.
    travelled = np.cumsum(np.nan_to_num(abs(np.diff(x, prepend=0)) + abs(np.diff(y, prepend=0))))
    kept = np.unique([*np.searchsorted(travelled, np.linspace(0, travelled[-1], _MOST_POINTS)), 1, len(x) - 1])
    chart.line(x[kept], y[kept], "main")
    if place:
        chart.dots([x[place]], [y[place]], "second", 5)
    return chart


def _table(cuts: Thresholds, current: float, positive: str) -> str:
    named = [(current, "in use"), (cuts.rounded(cuts.best("f1")), "best F1")]
    edges = np.append(cuts.scores, 0)
    for last in np.searchsorted(cuts.recall[1:], _RECALLS):
        named.append((cuts.rounded(edges[last : last + 2].mean()), ""))
    entries: dict[int, tuple[float, list[str]]] = {}
    for threshold, name in named:
        entries.setdefault(cuts.place(threshold), (threshold, []))[1].extend(filter(None, [name]))
    rows, shares = [], (cuts.flagged / cuts.flagged[-1], cuts.precision, cuts.recall)
    for place, (threshold, names) in sorted(entries.items()):
        title = f"{threshold:.3g}" if threshold == current else str(threshold)
        figures = ("n/a" if np.isnan(each[place]) else f"{each[place]:.1%}" for each in shares)
        rows.append((", ".join([title, *names]), *figures, f"{cuts.f1[place]:.3f}"))
    advice = f"A row is flagged as {shown(positive)} when its probability is above the threshold. "
    advice += "To use another, give --threshold to ranvier predict."
    titles, marked = ("Threshold", "Flagged", "Precision", "Recall", "F1"), [sorted(entries).index(cuts.place(current))]
    return section("Thresholds", advice, table("figures", titles, rows, marked))
