"""One view of every kind of table: frames, arrays, dicts, records, sparse matrices and the rows of a file."""

import itertools
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Any, Self

import numpy as np

from ranvier.arrays import Array, Indices, has_masked
from ranvier.data.cells import Cells, Storage
from ranvier.data.dates import zone_named
from ranvier.labels import require_same_order

#: Python objects take far more room than the cells that they come from.
_CELLS_AT_ONCE = 1 << 15
#: Up to this many rows, going through a column's cells is quicker than finding the distinct ones in bulk.
FEW_ROWS = 200
#: Up to this many cells, numeric columns are copied into one array, and not handed on one by one.
_BLOCK_CELLS = 1 << 20
#: From this many columns of one type on, and more if there are others, pandas is quicker to give them together.
_WORTH_A_BLOCK = 10
#: By NumPy's kind of a type, or by the name of its class in Polars, Narwhals or pandas.
_STORAGES: dict[str, Storage] = {
    **{f"{kind}{bits}": "number" for kind in ("Int", "UInt", "Float") for bits in (8, 16, 32, 64, 128)},
    **dict.fromkeys([*"biuf", "Boolean"], "number"),
    **dict.fromkeys(["m", "Duration"], "duration"),
    **dict.fromkeys(["M", "Date", "Datetime"], "date"),
    **dict.fromkeys(["Categorical", "Enum", "CategoricalDtype"], "category"),
}


@dataclass(frozen=True)
class Table:
    """Some rows of a user's table, read one column at a time so that it is never copied whole."""

    #: A matrix, or a list of columns: arrays, series or `Cells`.
    data: Any
    names: tuple[str, ...]
    length: int
    #: Whether the names are the user's own.
    named: bool = True
    #: Of the columns, where `data` is a matrix of objects that came from typed ones.
    storages: Sequence[Storage] = ()
    rows: Indices | None = None
    #: For a file: names a row of `data` as a person would look for it.
    place: Callable[[int], str] | None = None
    #: For a file whose columns go by position: the orders in which later tables may hold them.
    orders: tuple[tuple[str, ...], ...] = ()

    @classmethod
    def of(cls, X: Any, or_row: bool = False) -> Self:
        """Wrap a frame, a mapping of names to columns, a list of records, or a matrix.

        With `or_row`, one record or a pandas Series is a table of one row.
        """
        if isinstance(X, cls):
            return X
        if or_row and _is_record(X) and not any(np.ndim(cell) for _, cell in X.items()):
            X = [X]
        if isinstance(X, list | tuple) and X and all(map(_is_record, X)):
            X = {name: [row.get(name) for row in X] for name in dict.fromkeys(k for row in X for k, _ in row.items())}
        if isinstance(X, np.ndarray) and X.dtype.names:
            X = {name: np.atleast_1d(X[name]) for name in X.dtype.names}
        if isinstance(X, Mapping) and not _is_sparse(X):
            table = cls._of_columns(X)
        elif isinstance(X, np.ndarray) or (table := cls._of_frame(X)) is None:  # type: ignore[assignment]
            matrix = _matrix(X)
            table = cls(matrix, _numbered(matrix.shape[1]), matrix.shape[0], named=False)
        if not table.names:
            raise ValueError(f"X has 0 feature(s) (shape=({len(table)}, 0)) while a minimum of 1 is required.")
        if table.named and len(set(table.names)) < len(table.names):
            ((name, times),) = Counter(table.names).most_common(1)
            raise ValueError(f"X has {times} columns whose name reads {name!r}. Give each its own name.")
        return table

    def __len__(self) -> int:
        return self.length if self.rows is None else len(self.rows)

    @property
    def is_sparse(self) -> bool:
        return _is_sparse(self.data)

    def take(self, rows: Indices) -> Self:
        """The given rows, without copying them."""
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def select(self, indexes: Sequence[int]) -> Self:
        """The given columns."""
        data = [self.data[index] for index in indexes] if isinstance(self.data, list) else self.data[:, list(indexes)]
        storages = self.storages and [self.storages[index] for index in indexes]
        return replace(self, data=data, names=tuple(self.names[index] for index in indexes), storages=storages)

    def where(self, row: int) -> str:
        row = row if self.rows is None else int(self.rows[row])
        return self.place(row) if self.place else f"Row {row} (counting from 0)"

    def compressed(self) -> Any:
        """A copy of a sparse table as a CSR array."""
        matrix = as_csr(self.data if self.rows is None else self.data[self.rows], dtype=np.float64, copy=True)
        matrix.sum_duplicates()
        return matrix

    def storage(self, index: int) -> Storage:
        if self.storages:
            return self.storages[index]
        column = self.data[index] if isinstance(self.data, list) else self.data
        return column.storage if isinstance(column, Cells) else _storage(column.dtype)

    def numbers(self, indexes: list[int]) -> Array | None:
        """One row for each of these columns, if they are all plain numbers that can be had in one go."""
        data = self.data
        if self.rows is not None or self.is_sparse:
            return None
        if not isinstance(data, list) and data.dtype.kind in "biuf" and indexes == list(range(len(self.names))):
            return data.T  # type: ignore[no-any-return]
        if len(indexes) * self.length > _BLOCK_CELLS:
            return None
        if isinstance(data, list):
            columns = [_plain(data[index]) for index in indexes]
            return None if any(column is None for column in columns) else np.array(columns, np.float64)
        is_plain = (
            {self.storages[index] for index in indexes} == {"number"} if self.storages else data.dtype.kind in "biuf"
        )
        return data.T[indexes].astype(np.float64) if is_plain else None

    def cells(self, index: int, typed: bool = True) -> Cells:
        """A column: as `values` if `typed` allows and its type has them, and otherwise as distinct objects."""
        column, storage = self._column(index), self.storage(index)
        if isinstance(column, Cells):
            return column
        if typed and storage in ("number", "duration", "date"):
            zone = str(getattr(column.dtype, "time_zone", None) or "")
            if not zone or zone_named(zone):
                return Cells(_values(column, storage), storage=storage, zone=zone)
        if hasattr(column, "factorize") and len(self) > FEW_ROWS:
            codes, distinct = column.factorize(use_na_sentinel=False)
            return Cells(None, codes, _objects(distinct))
        codes, seen = np.empty(len(self), np.int32), defaultdict[Any, int](itertools.count().__next__)
        for first in range(0, len(self), _CELLS_AT_ONCE):
            cells = _objects(column[first : first + _CELLS_AT_ONCE] if len(self) > _CELLS_AT_ONCE else column)
            try:
                codes[first : first + len(cells)] = np.fromiter(map(seen.__getitem__, cells), np.int32)
            except TypeError as error:
                raise TypeError(
                    f"Column {self.names[index]!r} holds nested values ({error}). Every cell of the argument "
                    "must be a string, a number, a date or missing: drop the column or expand it."
                ) from None
        return Cells(None, codes, list(seen))

    def few_texts(self, index: int) -> list[str] | None:
        """The cells of a short column of a frame, if they are all text."""
        if len(self) > FEW_ROWS or self.place:
            return None
        column = self._column(index)
        return None if isinstance(column, Cells) or set(map(type, cells := _objects(column))) != {str} else cells

    def _column(self, index: int) -> Any:
        if isinstance(data := self.data, list):
            column = data[index]
        else:
            column = data[:, index] if isinstance(data, np.ndarray) else self._by_column[:, [index]].toarray()[:, 0]
        return column if self.rows is None else column[self.rows]

    @cached_property
    def _by_column(self) -> Any:
        return self.data.tocsc()

    @classmethod
    def _of_columns(cls, X: Mapping[Any, Any]) -> Self:
        columns = [
            _array(column) if isinstance(column, list | np.ndarray) else _series(column) for column in X.values()
        ]
        shapes = {str(name): column.shape for name, column in zip(X, columns, strict=True)}
        if any(shape != columns[0].shape or len(shape) != 1 for shape in shapes.values()):
            raise ValueError(f"The columns of X must be lists of one length. Their shapes are {shapes}.")
        if any(hasattr(column, "iloc") for column in X.values()):
            require_same_order({"X": dict(X)})
        return cls(columns, tuple(map(str, X)), len(columns[0]) if columns else 0)

    @classmethod
    def _of_frame(cls, X: Any) -> Self | None:
        """None if `X` is no frame. Narwhals reads any, but takes longer over one column than a model over a row."""
        if "polars" in sys.modules and isinstance(X, sys.modules["polars"].DataFrame):
            is_matrix = len(X) <= FEW_ROWS and {type(dtype).__name__ for dtype in X.dtypes} == {"Float64"}
            return cls(X.to_numpy() if is_matrix else X.get_columns(), tuple(X.columns), len(X))
        if "pandas" in sys.modules and isinstance(X, sys.modules["pandas"].DataFrame):
            return cls._of_pandas(X)
        import narwhals as nw

        frame = nw.from_native(X, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            return cls._of_frame(frame.collect().to_native())
        if isinstance(frame, nw.DataFrame):
            return cls(list(frame.iter_columns()), tuple(map(str, frame.columns)), len(frame))
        return None

    @classmethod
    def _of_pandas(cls, X: Any) -> Self:
        """pandas takes as long to hand over one column as a short frame whole."""
        names, kinds = tuple(map(str, X.columns.tolist())), list(map(type, X.dtypes.tolist()))
        storages = list(map(_storage_among_objects, kinds))
        if len(set(kinds)) == 1 and storages[0] == "number" and X.size <= _BLOCK_CELLS:
            return cls(X.to_numpy(), names, len(X))
        if len(X) <= 32:
            return cls(X.to_numpy(object), names, len(X), storages=storages)
        ((usual, count),) = Counter(kinds).most_common(1) or [(object, 0)]
        is_mostly_alike = (
            count >= _WORTH_A_BLOCK + 3 * (len(kinds) - count) and _storage_among_objects(usual) == "number"
        )
        if not is_mostly_alike or X.size > _BLOCK_CELLS:
            return cls([_series(column) for _, column in X.items()], names, len(X))
        places = [at for at, kind in enumerate(kinds) if kind is usual]
        if usual is np.dtypes.Float64DType and set(storages) == {"number"}:
            alike = dict(enumerate(X.to_numpy(np.float64).T))
        else:
            alike = dict(zip(places, X.take(places, axis=1).to_numpy().T, strict=True))
        return cls(
            [alike[at] if kind is usual else _series(X.iloc[:, at]) for at, kind in enumerate(kinds)], names, len(X)
        )


# SciPy and Narwhals are imported by the tables that need them: `ranvier predict` would only wait for them.


def as_csr(matrix: Any, **options: Any) -> Any:
    from scipy.sparse import csr_array

    return csr_array(matrix, **options)


def is_labelled(X: Any) -> bool:
    """Whether a table or a row has names: a frame, a Series, a dict, or a list of dicts or Series."""
    return _is_record(X[0] if isinstance(X, list | tuple) and X else X) or hasattr(X, "columns")


def _is_sparse(X: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(X))


def _is_record(row: Any) -> bool:
    return (isinstance(row, Mapping) and not _is_sparse(row)) or (hasattr(row, "iloc") and row.ndim == 1)


def _storage(dtype: Any) -> Storage:
    return _STORAGES.get(dtype.kind if isinstance(dtype, np.dtype) else type(dtype).__name__, "object")


@cache
def _storage_among_objects(kind: type) -> Storage:
    """For a class of pandas' types. Dates and nullable numbers are read from their objects."""
    is_number = issubclass(kind, np.dtype) and kind.__name__.startswith(("Float", "Int", "UInt", "Long", "Bool"))
    return "number" if is_number else "category" if kind.__name__ == "CategoricalDtype" else "object"


def _series(column: Any) -> Any:
    """A column that is no list or array, in a form that keeps its type."""
    if hasattr(column, "iloc") and column.ndim == 1:
        if isinstance(column.dtype, np.dtype):
            return _array(column.values)
        if column.dtype.name in ("category", "str", "string"):
            return column.array
    import narwhals as nw

    series = nw.from_native(column, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else _array(column)


def _plain(column: Any) -> Array | None:
    if type(column) is not np.ndarray:
        if type(getattr(column, "dtype", None)).__name__ not in ("Float64", "Float32", "Int64", "Int32"):
            return None
        column = column.to_numpy()
    return column if column.dtype.kind in "biuf" else None


def _values(column: Any, storage: Storage) -> Array:
    """A typed column as real numbers, with NaN where it is missing and times in seconds."""
    values = column
    if not isinstance(column, np.ndarray):
        series = column.cast(float) if type(column.dtype).__name__.endswith("128") else column
        values = series.to_numpy()
        if values.dtype.kind == "O":  # pandas' nullable and Arrow-backed columns, with its own missing value
            values = np.where(series.is_null().to_numpy(), np.array(None), values)
    if values.dtype.kind == "O":
        values = values.astype({"date": "M8[us]", "duration": "m8[us]"}.get(storage, np.float64))
    if (kind := values.dtype.kind) in "mM":
        values = (values - np.datetime64(0, "s") if kind == "M" else values) / np.timedelta64(1, "s")
    return values  # type: ignore[no-any-return]


def _objects(column: Any) -> list[Any]:
    if isinstance(column, np.ndarray) and column.dtype.kind in "mM":
        return list(column)  # `tolist` would make whole numbers of nanoseconds
    if hasattr(column, "codes") and (texts := column.categories.array).dtype.kind == "O":
        # pandas' own `tolist` is several times slower than either way.
        if 100 * len(column) < len(texts):
            return [None if code < 0 else texts[code] for code in column.codes.tolist()]
        column = np.append(np.asarray(texts), np.array(None))[column.codes]
    cells: list[Any] = column.tolist() if hasattr(column, "tolist") else column.to_list()
    return cells


@lru_cache(maxsize=4)
def _numbered(columns: int) -> tuple[str, ...]:
    return tuple(f"x{index}" for index in range(columns))


def exact_array(values: Any) -> Array:
    """An array, of objects where NumPy would change the values: a number to text, or a long integer to a float.

    A masked cell is NaN or None.
    """
    if has_masked(values):
        if (kind := values.dtype.kind) in "fmM":
            return np.asarray(values.filled(np.array(np.nan if kind == "f" else "NaT", values.dtype)))
        return np.where(values.mask, np.array(None), values.data.astype(object))
    array = np.asarray(values)
    if isinstance(values, np.ndarray) or not array.ndim:
        return array
    if array.dtype.kind in "US" or (array.dtype.kind == "f" and (np.abs(array) >= 2**53).any()):
        cells = np.array(values.to_list() if hasattr(values, "to_list") else values, dtype=object)
        is_same = array != array
        is_same[~is_same] = array[~is_same].astype(object) == cells[~is_same]
        return array if is_same.all() else cells
    return array


def _array(values: Any) -> Array:
    if type(values) is list and values and type(values[0]) is str:
        return np.array(values, object)
    if (array := values if type(values) is np.ndarray else exact_array(values)).dtype.kind == "c":
        raise ValueError("Complex data not supported: give the real and imaginary parts as two columns.")
    return array


def _matrix(X: Any) -> Any:
    matrix = X if _is_sparse(X) else _array(X)
    if matrix.ndim != 2:
        raise ValueError(
            f"X must be a table of rows and columns, but its shape is {matrix.shape}. Reshape your data "
            "with X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
    return as_csr(matrix) if _is_sparse(matrix) else matrix
