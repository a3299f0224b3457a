"""The report's sections."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ranvier.atomic import atomic_write
from ranvier.cli.model import Model
from ranvier.cli.report.charts import Axis, Chart
from ranvier.cli.report.coverage import coverage_sections
from ranvier.cli.report.effects import effect_sections
from ranvier.cli.report.markup import section, table, text
from ranvier.cli.report.sample import Sample
from ranvier.cli.report.thresholds import threshold_sections
from ranvier.estimators.tabular.fitted import Fitted, FittedRegressor, LearningCurve
from ranvier.metrics import Judgements, Queries
from ranvier.metrics.outcomes import ClassificationOutcome, Outcome, RankingOutcome, RegressionOutcome

_MOST_DOTS = 1500
_MOST_CLASSES = 26
_MOST_BARS = 15
_MOST_TARGETS = 4


def write_report(path: Path, model: Model, outcome: Outcome, sample: Sample, is_training: bool = False) -> None:
    """`sample` holds some of the outcome's rows."""
    summary, fitted = model.summary, model.predictor
    scores = table("scores", ("Score", "Model", "Baseline", "Better"), summary.score_rows())
    sections = [section("Scores", f"Baseline: {summary.baseline_name}.", scores)]
    if isinstance(outcome, RegressionOutcome):
        sections += _value_sections(outcome, summary.target)
        if isinstance(fitted, FittedRegressor):
            sections += coverage_sections(fitted, sample, outcome, summary.target[:_MOST_TARGETS], is_training)
    elif isinstance(outcome, ClassificationOutcome):
        sections += [_confusion(outcome, list(summary.metrics["recall"])), _class_calibration(outcome)]
        if summary.positive is not None and summary.threshold is not None:
            sections += threshold_sections(outcome.thresholds(), summary.threshold, summary.positive)
    else:
        sections.append(_depth(outcome))
    if is_training:
        if validated := [curve for curve in fitted.report.curves if curve.validation]:
            sections.append(_learning(validated))
        sections.append(
            _importance({fitted.reading.names[at]: fitted.report.importances[at] for at in fitted.reading.used})
        )
    if isinstance(fitted, Fitted):
        sections += effect_sections(fitted, sample)
    readings = [(name, kind, summary.readings.get(name, "")) for name, kind in summary.columns.items()]
    columns = table("columns", ("Column", "Read as", "Details"), readings)
    sections.append(section("How each column was read", "", columns, wide=True))
    title = text(f"Predicting {', '.join(summary.target)}")
    facts = "".join(f"<dt>{name}</dt><dd>{text(fact)}</dd>" for name, fact in summary.facts())
    page = f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{files("ranvier.cli.report").joinpath("style.css").read_text("utf-8")}</style>
</head>
<body><main>
<header><h1>{title}</h1><dl>{facts}</dl></header>
{"".join(sections)}
</main></body>
</html>
"""
    with atomic_write(path) as file:
        file.write(page.encode())


def _value_sections(outcome: RegressionOutcome, names: Sequence[str]) -> Iterator[str]:
    shown = np.random.default_rng(0).permutation(len(outcome.actual))[:_MOST_DOTS]
    sample = f" {_MOST_DOTS:,} rows are shown." * (len(outcome.actual) > _MOST_DOTS)
    for place, name in enumerate(names[:_MOST_TARGETS]):
        actual, predicted = outcome.actual[:, place], outcome.predicted[:, place]
        of = f": {name}" * (len(names) > 1)
        span = np.concatenate([actual[shown], predicted[shown]])
        chart = Chart("Predicted against actual", Axis("Actual", span), Axis("Predicted", span))
        chart.diagonal()
        chart.dots(actual[shown], predicted[shown], "cloud", 2.2)
        advice = "A perfect prediction lies on the dashed line."
        yield section(f"Predicted against actual{of}", advice + sample, chart.svg())
        yield _calibration(f"Calibration{of}", ("Mean prediction", "Mean actual value"), predicted, actual)


def _class_calibration(outcome: ClassificationOutcome) -> str:
    if (code := outcome.positive) is not None:
        claimed, true = outcome.probabilities[:, code], outcome.actual == code
        titles = ("Predicted probability", "Share that is positive")
    else:
        claimed, true = (outcome.probabilities.max(axis=1), outcome.actual == outcome.probabilities.argmax(axis=1))
        titles = ("Probability of the likeliest class", "Share that is right")
    return _calibration("Calibration", titles, claimed, true.astype(float))


def _calibration(title: str, axes: tuple[str, str], claimed: NDArray[np.float64], true: NDArray[np.float64]) -> str:
    groups = np.array_split(np.argsort(claimed), min(max(len(claimed) // 15, 3), 10, len(claimed)))
    x, y = ([values[rows].mean() for rows in groups] for values in (claimed, true))
    chart = Chart("Calibration", Axis(axes[0], x + y), Axis(axes[1], x + y))
    chart.diagonal()
    chart.line(x, y, "main")
    chart.dots(x, y, "main", 3.5)
    advice = f"Rows in {len(groups)} equal groups by prediction. A group on the dashed line is right on average."
    return section(title, advice, chart.svg())


def _confusion(outcome: ClassificationOutcome, classes: Sequence[str]) -> str:
    counts = Counter(zip(outcome.actual.tolist(), outcome.predicted.tolist(), strict=True))
    totals = np.bincount(outcome.actual, minlength=len(classes))
    shown = np.sort(np.argsort(-totals, kind="stable")[:_MOST_CLASSES]).tolist()
    names = [text(classes[code]) for code in shown]
    heads = [f'<th title="{name}"><span>{name}</span></th>' for name in names]
    rows = [f"<tr><th></th>{''.join(heads)}</tr>"]
    for head, actual in zip(heads, shown, strict=True):
        cells = "".join(
            f'<td class="{"right" if called == actual else "wrong"}" '
            f'style="--share:{(counts[actual, called] / max(totals[actual], 1)) ** 0.5:.2f}">'
            f"{f'{counts[actual, called]:,}' if counts[actual, called] else '·'}</td>"
            for called in shown
        )
        rows.append(f"<tr>{head}{cells}</tr>")
    tall = " tall" * (sum(min(len(name), 14) for name in names) > 30)
    advice = "Actual classes run down, and predicted classes across."
    advice += f" The {len(shown)} commonest are shown." * (len(shown) < len(classes))
    matrix = f'<div class="scroll"><table class="matrix{tall}">{"".join(rows)}</table></div>'
    return section("Confusion matrix", advice, matrix, wide=len(shown) > 12)


def _depth(outcome: RankingOutcome) -> str:
    depths, lines = (1, 2, 3, 5, 10, 20), []
    queries = Queries(outcome.queries)
    for depth in depths:
        judged = Judgements(outcome.actual, queries, k=depth)
        lines.append([judged.mean(judged.ndcg(scores)) for scores in (outcome.predicted, 0 * outcome.predicted)])
    chart = Chart("NDCG by depth", Axis("Top rows counted", depths, whole=True), Axis("NDCG", lines))
    for values, style in zip(np.transpose(lines), ("main", "second"), strict=True):
        chart.line(depths, values, style)
        chart.dots(depths, values, style, 3.5)
    return section("NDCG by depth", "The model is blue, and a random order is orange.", chart.svg())


def _learning(curves: Sequence[LearningCurve]) -> str:
    epochs = Axis("Epoch", np.concatenate([curve.epochs for curve in curves]))
    errors = Axis("Held-out error", np.concatenate([curve.validation for curve in curves]))
    chart = Chart("Learning curves", epochs, errors)
    for curve in curves:
        chart.line(curve.epochs, curve.validation, "member")
    kept = [np.interp(curve.kept_epoch, curve.epochs, curve.validation) for curve in curves]
    chart.dots([curve.kept_epoch for curve in curves], kept, "second", 3.5)
    advice = "One line for each network, on the rows held out from it. A dot marks the epoch that was kept."
    return section("Learning curves", advice, chart.svg())


def _importance(importance: Mapping[str, float]) -> str:
    ranked = sorted(importance.items(), key=lambda item: -item[1])[:_MOST_BARS]
    most = max(ranked[0][1], 1e-300)
    rows = "".join(
        f'<tr><td>{text(name)}</td><td><div class="bar" style="width:{100 * max(value, 0) / most:.1f}%"></div></td>'
        f'<td class="soft">{value:.1%}</td></tr>'
        for name, value in ranked
    )
    advice = "Each column's share of the harm done when its values are shuffled."
    advice += f" The top {len(ranked)} of {len(importance):,} are shown." * (len(ranked) < len(importance))
    return section("Column importance", advice, f'<table class="bars">{rows}</table>')
