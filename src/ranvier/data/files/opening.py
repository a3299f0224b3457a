"""Opening a table of any supported kind. The content decides the kind, never the file's name."""

import io
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import BinaryIO, TextIO

from ranvier.data.compressed import is_gzip, open_data
from ranvier.data.files.delimited import DelimitedFile
from ranvier.data.files.source import FileOptions, TableFile
from ranvier.data.files.temporary import staged, temporary_folder

#: A comment or a Markdown fence above it makes it faulty JSON, and not a table of another kind.
_JSON = re.compile(r'(?:\s*(?://|#|```).*\n)*+\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_ARFF = re.compile(r"(?:\s*%.*\n)*+\s*@relation\b", re.IGNORECASE)
_LETOR = re.compile(rb"(?:\s*#.*\n)*\s*[-+.\deE]+[ \t]+(?:qid:\S+|\d+:[-+.\deE]+(?=\s+\d+:|\s*#|\s*\n))")
_FANN = re.compile(rb"[ \t]*(\d+) +(\d+) +(\d+) *\r?\n(.*)\n(.*)")
_PARQUET = b"PAR1\x15"
#: xlsx and ods are zip archives, and xls is a compound file.
_WORKBOOKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


@contextmanager
def open_table(path: str | Path, options: FileOptions | None = None) -> Iterator[TableFile]:
    """The table in a file, which may be gzipped. The path `-` is standard input."""
    options = options or FileOptions()
    name, file = "standard input" if str(path) == "-" else str(path), Path(path)
    with temporary_folder() as folder:
        if str(path) == "-" or not file.is_file():
            # A stream can be read only once, and finding the layout means reading its start twice.
            with nullcontext(sys.stdin.buffer) if str(path) == "-" else file.open("rb") as stream:
                file = staged(folder / "stream", _chunks(stream))
        with open_data(file) as data:
            start = data.read(1 << 18)
            if start.startswith((_PARQUET, *_WORKBOOKS)) and is_gzip(file):
                data.seek(0)
                file = staged(folder / "unpacked", _chunks(data))
        plain, encoding = start.removeprefix(b"\xef\xbb\xbf"), options.encoding or json.detect_encoding(start)
        text, head = partial(_decoded, name, file, encoding), start.decode(encoding, "replace")
        # Each reader is imported for a file of its kind only, to keep the command's start short.
        if start.startswith(_PARQUET):
            from ranvier.data.files.parquet import ParquetFile

            yield ParquetFile(name, file, options)
        elif start.startswith(_WORKBOOKS):
            from ranvier.data.files.workbook import SheetFile

            yield SheetFile(name, file, options, folder)
        elif _JSON.match(head):
            from ranvier.data.files.parquet import json_file

            yield json_file(name, text, options, folder)
        elif _ARFF.match(head):
            from ranvier.data.files.arff import ArffFile

            yield ArffFile(name, text, options, folder)
        elif (is_letor := _LETOR.match(plain)) or _is_fann(plain):
            from ranvier.data.files.arrays import fann_file, letor_file

            yield (letor_file if is_letor else fann_file)(name, file, options)
        else:
            yield DelimitedFile(name, text, options, folder)


def _is_fann(start: bytes) -> bool:
    match = _FANN.match(start)
    if not match:
        return False
    sizes = int(match[2]), int(match[3])
    return sizes == (len(match[4].split()), len(match[5].split())) != (3, 3) or (
        sizes == (3, 3) and len(start.split()) == 3 + 6 * int(match[1])
    )


def _chunks(stream: BinaryIO) -> Iterator[bytes]:
    return iter(partial(stream.read, 1 << 20), b"")


@contextmanager
def _decoded(name: str, path: Path, encoding: str) -> Iterator[TextIO]:
    try:
        with open_data(path) as data, io.TextIOWrapper(data, encoding) as text:
            yield text
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end + 10].decode(error.encoding, "replace")
        raise ValueError(
            f"{name} is not {error.encoding} text: see {near!r}. Save it as UTF-8, or pass its encoding, "
            "such as --encoding cp1252 for Excel in western Europe and the Americas."
        ) from None
