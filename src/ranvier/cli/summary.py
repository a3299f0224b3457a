"""What a command found out, as the terminal, the JSON output, the report and the model file all show it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_TITLES = {
    "rmse": "RMSE", "mae": "Mean absolute error", "r2": "R²", "roc_auc": "ROC AUC", "ndcg@10": "NDCG@10", "map": "MAP",
    "mrr": "MRR",
}  # fmt: skip
_LOWER_IS_BETTER = ("rmse", "mae", "log_loss", "deviance")


@dataclass
class Summary:
    """The fields are the keys of the JSON output, which docs/command-line.md describes."""

    task: str
    target: list[str] = field(default_factory=list)
    task_reason: str = ""
    model: str = ""
    data: str | None = None
    rows: int | None = None
    skipped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)
    readings: dict[str, str] = field(default_factory=dict)
    classes: list[str] | None = None
    positive: str | None = None
    threshold: float | None = None
    split: str | None = None
    scored_on: str | None = None
    scored_rows: int | None = None
    metrics: dict[str, Any] = field(default_factory=dict)
    baseline: dict[str, Any] = field(default_factory=dict)
    baseline_name: str | None = None

    def score_rows(self) -> list[tuple[str, ...]]:
        """Each score's title, value, baseline and better direction, as text."""
        rows: list[tuple[str, ...]] = []
        for name, value in self.metrics.items():
            title, baseline = _TITLES.get(name, name.replace("_", " ").capitalize()), self.baseline[name]
            parts = {f"{title}: {key}": (value[key], baseline[key]) for key in value} if isinstance(value, dict) else {}
            for each, pair in (parts or {title: (value, baseline)}).items():
                figures = (_figure(number, any_scale=name in ("rmse", "mae")) for number in pair)
                rows.append((each, *figures, "lower" if name.endswith(_LOWER_IS_BETTER) else "higher"))
        return rows

    def facts(self) -> list[tuple[str, str]]:
        """The headline facts that are known, each with its title."""
        task = f"{self.task} of {', '.join(self.target)}" if self.target else self.task
        if self.classes:
            task += f" ({len(self.classes)} classes)"
        if self.task_reason:
            task += f", since {self.task_reason}"
        left_out = f"; left out: {counted(self.skipped)}" if self.skipped else ""
        facts = {
            "Data": self.rows is not None and f"{self.data}: {self.rows:,} rows used{left_out}",
            "Task": task,
            "Positive": self.positive is not None
            and f"{self.positive}, from a probability of {0.5 if self.threshold is None else self.threshold:.4g}",
            "Model": self.model,
            "Scored on": self.scored_on and f"{self.scored_on} ({self.scored_rows:,} rows)",
        }
        return [(title, text) for title, text in facts.items() if text] + [("Note", note) for note in self.notes]


def counted(sorts: Mapping[str, int]) -> str:
    """Counts in words, such as "2 empty rows, 1 row without price"."""

    def plural(sort: str) -> str:
        first, _, rest = sort.partition(" ")
        return f"{first}s {rest}" if first in ("row", "line") else f"{sort}s"

    return ", ".join(f"{count:,} {sort if count == 1 else plural(sort)}" for sort, count in sorts.items())


def _figure(value: float | None, any_scale: bool) -> str:
    """A number to about four digits. Only a score in the target's units is of interest when it is tiny."""
    if value is None:
        return "n/a"
    if 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    tiny = any_scale and 0 < abs(value) < 0.1
    return f"{value:z.4f}" if abs(value) < 10 and not tiny else f"{value:#.4g}"
