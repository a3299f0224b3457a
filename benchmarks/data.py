"""Public data, from the folder that RANVIER_DATA names; made-up tables; and a folder for scratch files."""

import os
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.preprocessing import OneHotEncoder


def public(*parts):
    if "RANVIER_DATA" not in os.environ:
        sys.exit("Set RANVIER_DATA to the folder of public data sets.")
    return Path(os.environ["RANVIER_DATA"], *parts)


@cache
def tabular(module="protocol"):
    """A module that comes with the public tables: "protocol" for the plain ones, or "kinds" for the others."""
    sys.path.append(str(public("tabular")))
    return import_module(module)


def plain_table(name):
    """The training inputs and targets, and then the test ones."""
    return tabular().split(*tabular().load(name)[:2])


def plain_tables():
    """Each table's name, whether it has classes, and its split."""
    for name in tabular().CLASSIFICATION + tabular().REGRESSION:
        yield name, name in tabular().CLASSIFICATION, plain_table(name)


def as_matrices(train, test, numbers, text_first=False):
    """Both frames with their text one-hot, and their other columns through the transformer `numbers`."""
    text = OneHotEncoder(handle_unknown="ignore", sparse_output=False), make_column_selector(dtype_exclude="number")
    parts = (numbers, make_column_selector(dtype_include="number")), text
    encoder = make_column_transformer(*(reversed(parts) if text_first else parts))
    return encoder.fit_transform(train), encoder.transform(test)


def between(low, high, share):
    """A whole number, at `share` of the way on a logarithmic scale."""
    return round(low * (high / low) ** share)


def made_up_table(random, rows, numbers, levels, missing):
    """Columns by name, and a signal with interactions. `levels` has the size of each categorical column."""
    x = random.normal(size=(numbers, rows))
    signal = np.sin(x[:5].sum(axis=0) / 2) + x[0] * np.tanh(x[-1])
    x[::3][random.random(x[::3].shape) < missing] = np.nan
    columns = {f"number {i}": values for i, values in enumerate(x)}
    for i, count in enumerate(levels):
        codes = random.integers(count, size=rows)
        signal += 0.3 * np.cos(codes)
        columns[f"category {i}"] = np.array(level_names(count))[codes]
    return columns, signal / signal.std()


def level_names(count):
    return [f"level {code}" for code in range(count)]


def as_classes(values, classes):
    """Class numbers, of equal frequency."""
    return np.digitize(values, np.quantile(values, np.arange(1, classes) / classes))


def random_pairs(random, items, count):
    first = random.integers(items, size=count)
    return np.column_stack([first, (first + random.integers(1, items, count)) % items])


def scratch(name=""):
    """A path in a folder that lasts until the process ends."""
    return Path(_temporary_folder().name, name)


_temporary_folder = cache(TemporaryDirectory)
