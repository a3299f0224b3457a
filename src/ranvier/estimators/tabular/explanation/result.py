"""`Explanation`."""

import sys
from importlib import import_module
from typing import Any

import numpy as np

from ranvier.arrays import Array, Floats
from ranvier.data.reading import Reading

_FIELDS = ("values", "base_values", "data", "display_data", "feature_names", "output_names")


class Explanation:
    """What each column adds to each row's prediction, as ``explain`` gives it.

    ``base_values + values.sum(axis=1)`` is the prediction. Index it by row, column and output, as in ``why[0]``,
    ``why[:, "age"]`` and ``why[:, :, 2]``. The plots of `ranvier.plot` and of the shap package take it as it is.

    Attributes
    ----------
    values : ndarray of shape (rows, columns) or (rows, columns, outputs)
        Shapley values. A column that the model ignores has zeros.
    base_values : ndarray of shape (rows,) or (rows, outputs)
        The mean prediction for the background.
    data : ndarray of shape (rows, columns)
        The cells as numbers: a category's place in its levels, a date's seconds, and NaN if missing or ignored.
    display_data : ndarray of shape (rows, columns)
        The cells as objects: floats for numbers, text for categories and dates, and otherwise None.
    feature_names, output_names : list of str
    kinds : list of str
        How each column is read, such as "number", "date" or "category".

    Examples
    --------
    >>> X = {"size": [30, 45, 52, 61, 70, 88] * 4, "garden": ["no", "yes", "no"] * 8}
    >>> why = rv.TabularRegressor("fast", random_state=0).fit(X, [3, 5, 5, 6, 8, 9] * 4).explain(X)
    >>> why.values.shape, why[0].display_data.tolist()
    ((24, 2), [30.0, 'no'])
    """

    def __init__(
        self, values: Floats, base_values: Any, data: Floats, display_data: Array, feature_names: Any,
        output_names: list[str], kinds: Any,
    ) -> None:  # fmt: skip
        self.values, self.base_values, self.data, self.display_data = values, base_values, data, display_data
        self.feature_names, self.output_names, self.kinds = feature_names, output_names, kinds

    @property
    def shape(self) -> tuple[int, ...]:
        """That of `values`."""
        return self.values.shape

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, key: Any) -> "Explanation":
        has_columns = not isinstance(self.feature_names, str)
        present = self.data.ndim > has_columns, has_columns, self.values.ndim > self.data.ndim
        keys = list(key) if isinstance(key, tuple) else [key]
        whole = [slice(None)] * (self.values.ndim - len(keys) + (has_dots := any(each is ... for each in keys)))
        at = next(place for place, each in enumerate(keys) if each is ...) if has_dots else len(keys)
        keys[at : at + 1] = whole
        if len(keys) > self.values.ndim:
            raise IndexError(f"An explanation of shape {self.shape} takes at most {self.values.ndim} indices.")
        given = iter(keys)
        row, column, output = (next(given) if is_there else None for is_there in present)
        column, output = _by_name(column, self.feature_names), _by_name(output, self.output_names)
        names = np.atleast_1d(_picked(np.array(self.output_names, object), [output])).tolist()
        features, kinds = (
            np.array(_picked(np.array(each, object), [column])).tolist() for each in (self.feature_names, self.kinds)
        )
        return Explanation(
            _picked(self.values, [row, column, output]),
            _picked(self.base_values, [row, output]),
            _picked(self.data, [row, column]),
            _picked(self.display_data, [row, column]),
            features,
            names,
            kinds,
        )

    def to_shap(self) -> Any:
        """Give the same as a ``shap.Explanation``, which needs that package.

        Examples
        --------
        >>> why.to_shap().abs.mean(0).values  # doctest: +SKIP
        """
        fields = {name: getattr(self, name) for name in _FIELDS}
        names = self.output_names if self.values.ndim > np.ndim(self.data) else None
        return import_module("shap").Explanation(**fields | {"output_names": names})

    # shap's plots accept only its own class. Once a program has imported shap, this passes for one, as a proxy does.
    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return getattr(sys.modules.get("shap"), "Explanation", Explanation)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in _FIELDS or self.__class__ is Explanation:
            raise AttributeError(f"An Explanation has no attribute {name!r}.")
        return getattr(self.to_shap(), name)

    def __reduce__(self) -> Any:
        return Explanation, (*(getattr(self, name) for name in _FIELDS), self.kinds)

    def __repr__(self) -> str:
        return f"Explanation of {', '.join(self.output_names[:5])}, with values of shape {self.shape}"


def _by_name(key: Any, names: Any) -> Any:
    if isinstance(key, list):
        return [_by_name(each, names) for each in key]
    if not isinstance(key, str):
        return key
    if not (found := [at for at, name in enumerate(names) if key in (name, name.removeprefix("log odds of "))]):
        raise KeyError(f"{key!r} is not among {names!r:.300}.")
    return found[0]


def _picked(array: Any, keys: list[Any]) -> Any:
    """Index each axis on its own. A key of None is for an axis that the array lacks."""
    for axis, key in reversed(list(enumerate(key for key in keys if key is not None))):
        array = array[(slice(None),) * axis + (key,)]
    return array


def by_category(column: Explanation, most: int) -> dict[str, Floats]:
    """One column's values for each of its `most` commonest categories, from the highest mean to the lowest."""
    labels, codes, counts = np.unique(column.display_data, return_inverse=True, return_counts=True)
    groups = {cell_text(labels[at]): column.values[codes == at] for at in np.argsort(-counts, kind="stable")[:most]}
    return dict(sorted(groups.items(), key=lambda item: -item[1].mean()))


def cell_text(cell: Any) -> str:
    """An entry of `display_data`, for people to read."""
    if cell is None:
        return ""
    return "(missing)" if cell != cell or cell in ("", "NaT") else cell if isinstance(cell, str) else f"{cell:.10g}"


def cells_of(reading: Reading, read: Any) -> tuple[Floats, Array]:
    """`data` and `display_data`, for what the reading gave."""
    read = read.toarray().T if reading.sparse else read
    data = np.full((len(read[0]), len(reading.columns)), np.nan)
    labels: dict[int, Array] = {}
    for index, place in reading.value_places.items():
        column, values = reading.columns[index], np.asarray(read[place], np.float64)
        if column.kind == "category":
            labels[index] = np.array([*column.levels, "(other)"], object)[values.astype(np.int64)]
            values = np.where(values < 0, np.nan, values)
        elif column.kind == "date":
            labels[index] = np.datetime_as_string(values.astype("M8[s]"), "auto")
        elif column.kind != "number":
            continue
        data[:, index] = values
    display = data if reading.sparse else data.astype(object)
    if not reading.sparse:
        display[:, [column.kind != "number" for column in reading.columns]] = None
    for index, texts in labels.items():
        display[:, index] = texts
    return data, display
