"""What `ranvier train` is asked to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, cast, get_args

from ranvier.cli.mistakes import UsageError

MAX_LAYERS = 32
MAX_UNITS = 4096

ColumnType = Literal["number", "category", "date"]


@dataclass(frozen=True)
class Plan:
    """The options of `ranvier train` that shape the model. Columns are as the user named them."""

    targets: Sequence[str] = ()
    task: str | None = None
    ignore: Sequence[str] = ()
    types: Mapping[str, ColumnType] = field(default_factory=dict)
    quality: str = "default"
    time_limit: float | None = None
    layers: tuple[int, ...] | None = None
    seed: int = 0
    time: str | None = None
    group: str | None = None
    validation: Path | None = None
    query: str | None = None
    document: str | None = None
    positive: str | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        splits = [name for name in ("time", "group", "validation") if getattr(self, name) is not None]
        if len(splits) > 1:
            raise UsageError(f"--{splits[0]} and --{splits[1]} each choose the held-out rows. Give one.")
        if self.query is not None and self.task not in (None, "ranking"):
            raise UsageError(f"--query means ranking, so it cannot go with --task {self.task}.")


def parse_layers(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    sizes = [size.strip() for size in text.split(",")]
    if len(sizes) > MAX_LAYERS or not all(size.isdecimal() and 1 <= int(size) <= MAX_UNITS for size in sizes):
        raise UsageError(f"--layers takes up to {MAX_LAYERS} sizes from 1 to {MAX_UNITS}, such as 16,16.")
    return tuple(map(int, sizes))


def parse_types(texts: Sequence[str]) -> dict[str, ColumnType]:
    types = {}
    for text in texts:
        name, _, kind = text.rpartition("=")
        if not name or (kind := kind.strip().lower()) not in get_args(ColumnType):
            raise UsageError(f"--type takes COLUMN=number, COLUMN=category or COLUMN=date, not {text!r}.")
        types[name] = cast(ColumnType, kind)
    return types
