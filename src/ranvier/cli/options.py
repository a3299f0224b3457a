"""The groups of options. Each field of these classes is one option, as `declaring.as_command` declares it."""

import codecs
import io
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from click import BadParameter

from ranvier.cli.declaring import Option, WholeNumber
from ranvier.cli.mistakes import UsageError

MAX_LAYERS = 32
MAX_UNITS = 4096


def share(value: float) -> float:
    if not 0 < value < 1:
        raise BadParameter("give a number between 0 and 1, such as 0.9.")
    return value


def threshold_of(text: str | None) -> float | str | None:
    """A probability, or the name of a score to tune it by."""
    if text is None or (name := text.strip().lower().replace("-", "_")) in ("f1", "balanced_accuracy"):
        return None if text is None else name
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise BadParameter("give a number between 0 and 1, f1 or balanced_accuracy.")


def _threshold(text: str) -> str:
    threshold_of(text)
    return text


def column(meaning: str, *names: str) -> Option:
    return Option(*names, metavar="COLUMN", help=meaning)


def _encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name or "utf-8")
    except LookupError:
        raise BadParameter(f"{name!r} is not a text encoding. Try utf-8, cp1252 or utf-16.") from None
    return "utf-8-sig" if name and codecs.lookup(name).name == "utf-8" else name


def _separator(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(text) != 1 or text in '"\r\n':
        raise BadParameter("give one character, 'tab' or 'space'.")
    return text


def _date_format(text: str) -> str:
    letters = [part[:1] for part in text.replace("%%", "").replace("%-", "%").split("%")[1:]]
    if not (letters and len(set(letters)) == len(letters) and set(letters) <= set("aAbBdfHIjmMpSUWwyYzZ")):
        raise BadParameter(f"{text!r} is not a date format. Write one like '%d/%m/%Y'.")
    return text


def _seconds(value: float) -> float:
    if not 0 < value < math.inf:
        raise BadParameter("give a positive number of seconds.")
    return value


def _layers(text: str) -> str:
    sizes = [size.strip() for size in text.split(",")]
    if len(sizes) > MAX_LAYERS or not all(size.isdecimal() and 1 <= int(size) <= MAX_UNITS for size in sizes):
        raise BadParameter(f"give up to {MAX_LAYERS} sizes from 1 to {MAX_UNITS}, such as 16,16.")
    return text


def levels(text: str | None) -> list[float]:
    """Those of `--quantiles`."""
    with suppress(ValueError):
        found = [] if text is None else list(dict.fromkeys(map(float, text.split(","))))
        if all(0 < level < 1 for level in found):
            return found
    raise UsageError("--quantiles takes numbers between 0 and 1, such as 0.05,0.5,0.95.")


def _power(value: float) -> float:
    if not 1 < value < 2:
        raise BadParameter("give a number between 1 and 2, such as 1.5.")
    return value


def _directions(texts: Sequence[str]) -> Sequence[str]:
    for name, _, direction in (text.rpartition("=") for text in texts):
        if not name or direction.strip() not in ("1", "+1", "-1"):
            raise BadParameter("give COLUMN=1 for rising, or COLUMN=-1 for falling.")
    return texts


def _scales(text: str) -> str:
    with suppress(ValueError):
        if all(0 < float(scale) < math.inf for scale in text.split(",")):
            return text
    raise BadParameter("give one positive number, or one for each column, such as 100,1,10.")


def _types(texts: Sequence[str]) -> Sequence[str]:
    for name, _, kind in (text.rpartition("=") for text in texts):
        if not name or kind.strip().lower() not in ("number", "category", "date", "text"):
            raise BadParameter("give COLUMN=number, COLUMN=category, COLUMN=date or COLUMN=text.")
    return texts


Threshold = Annotated[
    float | None,
    Option(
        metavar="P",
        check=share,
        help="Predict the positive class above this probability.  [default: as in training]",
    ),
]


@dataclass(frozen=True)
class FileFlags:
    """The part of `FileOptions` that the user can set."""

    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook, by name or position.")] = None
    decimal: Annotated[Literal[".", ","] | None, Option(help="The decimal mark, where the file leaves it open.")] = None
    date_format: Annotated[
        str | None, Option(metavar="FORMAT", check=_date_format, help="How dates are written, such as %d/%m/%Y.")
    ] = None
    encoding: Annotated[str | None, Option(metavar="NAME", check=_encoding, help="Such as cp1252.")] = None
    separator: Annotated[str | None, Option(metavar="CHAR", check=_separator, help="What parts the cells.")] = None
    header_row: Annotated[
        int | None, Option(metavar="N", type=WholeNumber(0), help="The header's line, or 0 for none.")
    ] = None
    pad_rows: Annotated[bool, Option(help="Take a short row to lack its last cells.")] = False


@dataclass(frozen=True)
class PredictFlags:
    """The options of `ranvier predict` that choose the columns written."""

    keep: Annotated[Sequence[str] | None, column("Copy this column, such as an id, as typed. Repeatable.")] = None
    probabilities: Annotated[bool, Option(help="Add each class's probability.")] = False
    interval: Annotated[
        float | None, Option(metavar="COVERAGE", check=share, help="Add bounds for this share of values, as 0.9.")
    ] = None
    quantiles: Annotated[str | None, Option(metavar="0.05,0.5,0.95", help="Add these quantiles of each value.")] = None
    explain: Annotated[
        int | None,
        Option(metavar="N", type=WholeNumber(1), help="Add the N columns with the most effect on each prediction."),
    ] = None
    threshold: Threshold = None

    def __post_init__(self) -> None:
        levels(self.quantiles)


@dataclass(frozen=True)
class HeaderFlags:
    """The options of `ranvier export` for a C header."""

    prefix: Annotated[str | None, Option(metavar="NAME", help="What the names in a C header start with.")] = None
    dtype: Annotated[
        Literal["float64", "float32", "int16", "int8"] | None,
        Option(metavar="TYPE", help="float64, float32 (no double at all), or int16 or int8 (integers only)."),
    ] = None
    float64: Annotated[bool, Option(help="Short for --dtype float64.")] = False
    calibration: Annotated[
        Path | None, Option(metavar="FILE", help="For int16 and int8: rows like those that will come.")
    ] = None
    input_scale: Annotated[
        str | None, Option(metavar="100,1", check=_scales, help="For those: what each input is multiplied by.")
    ] = None
    jacobian: Annotated[bool, Option(help="Add a function for the Jacobian.")] = False
    learn: Annotated[bool, Option(help="For a Network or Trainer: add a backpropagation step.")] = False

    def __post_init__(self) -> None:
        is_integer = self.dtype in ("int16", "int8")
        if self.float64 and self.dtype:
            raise UsageError("--float64 and --dtype each choose the type. Give one.")
        if is_integer and self.calibration is None:
            raise UsageError(f"--dtype {self.dtype} needs --calibration FILE, such as the training file.")
        if not is_integer and (self.calibration or self.input_scale):
            raise UsageError("--calibration and --input-scale are for --dtype int16 and int8.")
        if is_integer and (self.jacobian or self.learn):
            raise UsageError("--jacobian and --learn need floating point. Use --dtype float32.")


@dataclass(frozen=True)
class TrainFlags:
    """The options of `ranvier train` that shape the model. Columns are as the user named them."""

    target: Annotated[
        Sequence[str] | None, column("What to predict: a name, or a position from 1.", "--target", "-t")
    ] = None
    task: Annotated[
        Literal["classification", "regression", "ranking"] | None,
        Option(metavar="TASK", help="classification, regression or ranking.  [default: from the target]"),
    ] = None
    ignore: Annotated[Sequence[str] | None, column("Leave this column out. Repeatable.")] = None
    types: Annotated[
        Sequence[str] | None,
        Option("--type", metavar="COLUMN=KIND", check=_types, help="Read as number, category, date or text."),
    ] = None
    missing: Annotated[
        Sequence[str] | None,
        Option(
            metavar="[COLUMN=]VALUE", help="This stands for a missing cell; if empty, nothing else does. Repeatable."
        ),
    ] = None
    weight: Annotated[str | None, column("How much each row counts, in training and in the scores.")] = None
    loss: Annotated[
        Literal["squared_error", "absolute_error", "poisson", "gamma", "tweedie"] | None,
        Option(metavar="NAME", help="squared_error, absolute_error, poisson, gamma or tweedie."),
    ] = None
    power: Annotated[float | None, Option(metavar="P", check=_power, help="For tweedie.  [default: 1.5]")] = None
    exposure: Annotated[str | None, column("The target is in proportion to this, such as years insured.")] = None
    monotone: Annotated[
        Sequence[str] | None,
        Option(metavar="COLUMN=1|-1", check=_directions, help="The prediction only rises, or falls. Repeatable."),
    ] = None
    quality: Annotated[Literal["fast", "default", "best"], Option(help="Trade time for accuracy.")] = "default"
    time_limit: Annotated[float | None, Option(metavar="SECONDS", check=_seconds, help="For the training.")] = None
    layers: Annotated[
        str | None, Option(metavar="16,16", check=_layers, help="Train one plain network of these hidden layers.")
    ] = None
    seed: Annotated[int, Option(metavar="N", type=WholeNumber(0, 2**32 - 1), help="The random seed.")] = 0
    warm_start: Annotated[
        Path | None, Option(metavar="MODEL", help="Go on from this model, with rows that it has not seen.")
    ] = None
    time: Annotated[str | None, column("Hold out the latest rows by this column.")] = None
    group: Annotated[str | None, column("Hold out whole groups, such as customers.")] = None
    validation: Annotated[Path | None, Option(metavar="FILE", help="Hold out this file's rows.")] = None
    query: Annotated[str | None, column("Learn to rank the rows that share this id.")] = None
    document: Annotated[str | None, column("For ranking: the id to write beside each rank.")] = None
    positive: Annotated[str | None, Option(metavar="CLASS", help="Of two classes, the one looked for.")] = None
    threshold: Annotated[
        str | None,
        Option(
            metavar="P",
            check=_threshold,
            help="Predict the positive class above this probability; or f1 or balanced_accuracy, to tune it.",
        ),
    ] = None

    def __post_init__(self) -> None:
        splits = [name for name in ("time", "group", "validation") if getattr(self, name) is not None]
        if len(splits) > 1:
            raise UsageError(f"--{splits[0]} and --{splits[1]} each choose the held-out rows. Give one.")
        if self.query is not None and self.task not in (None, "ranking"):
            raise UsageError(f"--query means ranking, so it cannot go with --task {self.task}.")
        if self.power is not None and self.loss != "tweedie":
            raise UsageError("--power goes with --loss tweedie.")
        if self.means_regression and (self.query is not None or self.task not in (None, "regression")):
            raise UsageError("--loss and --exposure are for regression.")

    @property
    def means_regression(self) -> bool:
        return self.loss is not None or self.exposure is not None
