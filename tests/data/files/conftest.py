from dataclasses import replace
from datetime import datetime, timedelta
from types import SimpleNamespace

import openpyxl
import pytest

from ranvier.data.files import FileOptions, open_table
from ranvier.data.inference import Hints, fit_column, infer_column
from ranvier.data.remarks import Remarks


@pytest.fixture
def save(tmp_path):
    """Writes text or bytes, or a mapping from sheet name to rows, and gives the path."""

    def save(content, name="table"):
        path = tmp_path / name
        if isinstance(content, dict):
            book = openpyxl.Workbook(write_only=True)
            for title, rows in content.items():
                sheet = book.create_sheet(title)
                for row in rows:
                    sheet.append(row)
            book.save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def as_list(column, values):
    if column.kind == "category":
        return [column.levels[code] or None if code >= 0 else "unknown" for code in values.tolist()]
    convert = (lambda seconds: datetime(1970, 1, 1) + timedelta(seconds=seconds)) if column.kind == "date" else float
    return [None if value != value else convert(value) for value in values.tolist()]


def every_column(table, hints):
    """As in training, but a column is kept even if nothing can be learned from it."""
    for index in range(len(table.names)):
        column, cells = infer_column(table, index, hints)
        fitted = fit_column(table, index, hints)[0]
        if column.kind == "category" and fitted.kind == "ignored":
            fitted = replace(column, format=replace(column.format, levels=tuple(map(str.strip, cells.counts))))
        yield column if fitted.kind == "ignored" else fitted


@pytest.fixture
def read(save):
    """Reads content as a training file or, given `like`, as a later file for the same model."""

    def read(content, kinds=None, like=None, **options):
        names, remarks = tuple(column.name for column in like.columns) if like else (), Remarks()
        with open_table(save(content), FileOptions(**{"names": names} | options)) as file:
            if like:
                columns = like.columns
                table = file.joined(file.batches(list(zip(file.find(names), [c.format for c in columns], strict=True))))
            else:
                hints = Hints(kinds or {}, {}, most_levels=10**6, fewest_level_rows=1)
                columns = list(every_column(table := file.read(range(len(file.names)), hints), hints))
            lists = {c.name: as_list(c, c.read(table, at, remarks)) for at, c in enumerate(columns)}
        return SimpleNamespace(
            columns=columns, lists=lists, notes=file.notes, skipped=file.skipped, remarks=remarks.lines()
        )

    return read
