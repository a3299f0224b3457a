"""LETOR and FANN data as tables."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from ranvier.arrays import Array
from ranvier.data.cells import Cells, as_text
from ranvier.data.fann_data import read_fann_data
from ranvier.data.files.source import Block, FileOptions, Request, TableFile, sample_rows
from ranvier.data.letor import MAX_DENSE_BYTES, LetorData, letor_batches


class ArrayFile(TableFile):
    """A format whose own reader gives arrays. Each of `pieces` holds some rows of every column."""

    def __init__(self, name: str, options: FileOptions, names: Sequence[str], pieces: Iterator[list[Array]]) -> None:
        super().__init__(name, options)
        self._name_columns(names)
        first = next(pieces)
        self._pieces = chain([first], pieces)
        self.sample = [list(map(as_text, column[: sample_rows(len(names))].tolist())) for column in first]
        self.storages = {index: "number" for index, column in enumerate(first) if column.dtype == np.float64}
        self.typed_numbers = set(self.storages)

    def _blocks(self, requests: Sequence[Request]) -> Iterator[Block]:
        start = 0
        for piece in self._pieces:
            columns = [
                Cells(piece[index], storage="number")
                if format and index in self.storages and format.takes("number")
                else Cells.of_objects(list(map(as_text, piece[index].tolist())))
                for index, format in requests
            ]
            yield Block(columns, partial(self._row_place, start))
            start += len(piece[0])


def letor_file(name: str, path: Path, options: FileOptions) -> TableFile:
    """Only features that are expected, or else occur, become columns: one high index must not make thousands."""

    def columns(data: LetorData) -> list[Array]:
        queries = np.full(len(data.y), None) if data.qid is None else data.qid
        return [data.y, queries, data.docid, *data.X[:, used].toarray(order="F").T]

    width, first_index = options.features or (None, None)
    rows = width and max(options.block_size // 8 // (len(options.names) or width), 1)
    batches = letor_batches(path, rows, n_features=width, first_index=first_index, sparse=True)
    first = next(batches)
    width, first_index = first.X.shape[1], first.first_index
    expected = {int(each[8:]) - first_index for each in options.names if re.fullmatch(r"feature \d{1,9}", each)}
    used = sorted({*(range(width) if width <= 1000 else np.unique(first.X.indices).tolist()), *expected})
    used = [index for index in used if 0 <= index < width]
    if 8 * len(first.y) * len(used) > MAX_DENSE_BYTES:
        raise ValueError(f"{name} has too many rows of {len(used):,} features. Use rv.read_letor with sparse=True.")
    features = [f"feature {first_index + index}" for index in used]
    file = ArrayFile(name, options, ["label", "qid", "docid", *features], map(columns, chain([first], batches)))
    file.roles = {"target": ["label"], "query": ["qid"] * (first.qid is not None), "document": ["docid"]}
    file.features = width, first_index
    return file


def fann_file(name: str, path: Path, options: FileOptions) -> TableFile:
    inputs, outputs = read_fann_data(path)
    names = [f"input {index + 1}" for index in range(inputs.shape[1])]
    targets = [f"output {index + 1}" for index in range(outputs.shape[1])]
    columns: list[Array] = list(outputs.T)
    if len(targets) > 1 and np.isin(outputs, (-1, 0, 1)).all() and ((outputs == 1).sum(axis=1) == 1).all():
        targets, columns = ["class"], [np.array(targets, object)[outputs.argmax(axis=1)]]
    file = ArrayFile(name, options, names + targets, iter([[*inputs.T, *columns]]))
    file.roles = {"target": targets}
    return file
