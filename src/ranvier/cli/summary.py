"""What a command found out, as the terminal, the JSON output, the report and the model file all show it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ranvier.cli.scores import Outcome


@dataclass
class Summary:
    """The fields are the keys of the JSON output.

    Attributes:
        rows: how many rows were used. `skipped` counts the others by their sort.
        columns: each column's kind, and `readings` the details of how it was read.
        split: which rows were held out. `scored_on` says so in words, and `scored_rows` counts them.
    """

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

    def record(self, outcome: Outcome) -> None:
        self.metrics, self.baseline = outcome.scores(), outcome.baseline()
        self.scored_rows, self.baseline_name = len(outcome.actual), outcome.baseline_name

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
            and f"{self.positive}, from a probability of {self.threshold or 0.5:g}",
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
