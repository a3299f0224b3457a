"""Delimited text. DuckDB parses it a piece at a time, and every line is accounted for."""

import csv
import re
import secrets
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice, pairwise, repeat, zip_longest
from pathlib import Path
from typing import TextIO

import duckdb
import numpy as np

from ranvier.data.cells import cleaned, fold
from ranvier.data.files.database import cursor, literal, path_literal
from ranvier.data.files.layout import COMMENT, TOTAL, Row, find_layout, is_value
from ranvier.data.files.querying import BLANKS, Wanted, in_parallel, query_cells, value_sql, worker_count
from ranvier.data.files.source import Block, FileOptions, Request, TableFile, sample_rows, unique_names
from ranvier.data.files.temporary import staged
from ranvier.data.numbers import read_number
from ranvier.data.remarks import shown

MAX_ROW = 1 << 22
# Ends each piece. DuckDB silently drops all that follows an unclosed quote, and then this is missing.
_END = "\x1e"
_SPACES = " "
_QUOTED = re.compile(r'"(?<![^\n,;\t| ]")(?:[^"]|""){0,10000}+"(?![^\n,;\t| ])')
_SURE_COMMENT = re.compile(r"\s*(?:(?:#+|%+|//)(?:\s|$)|#[-=*]|$)")
_WORD = re.compile(r'^\s*[#%/]+\s+\S+|"(?:[^"]|"")*"|\S+')
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")


class DelimitedFile(TableFile):
    """Text with one row a line. `text` opens it, decoded and from its start, and `folder` is for temporary files."""

    def __init__(
        self, name: str, text: Callable[[], AbstractContextManager[TextIO]], options: FileOptions, folder: Path
    ) -> None:
        super().__init__(name, options)
        self._text, self._folder, self._piece = text, folder, max(options.block_size // worker_count(), 1)
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW))
        with text() as file:
            skipped, head = self._preamble(file)
            head += file.read(1 << 20) + self._line(file)
        if not head or head.isspace():
            raise ValueError(f"{name} is empty.")
        self.separator, self._escape = self._sniff(head)
        self._delimiter = "\t" if self.separator == _SPACES else self.separator
        records = self._records(self._normalised(head))
        top = list(islice(records, 40))
        self._check_width(widest := max(len(row) for _, row in top))
        top += islice(records, sample_rows(widest))
        self._lay_out([skipped + line for line, _ in top], [row for _, row in top])

    def _preamble(self, file: TextIO) -> tuple[int, str]:
        """How many lines of comments to pass over, and the text that was read after them."""
        last, count = "", 0
        while _SURE_COMMENT.match(line := self._line(file)) and line and count + 1 != self.options.header_row:
            last, count = line, count + 1
        # The last comment may be the header, as NumPy writes it.
        return (count - 1, last + line) if count and last.count('"') % 2 == 0 else (count, line)

    def _lay_out(self, lines: list[int], rows: list[list[str]]) -> None:
        header = self.options.header_row
        if header is not None:
            places = [self._row_number(line) for line in lines]
            if header and header not in places:
                raise ValueError(f"{self.name} has no row {header} near its top. Check --header-row.")
            header = places.index(header) if header else -1
        layout = find_layout(rows, self.options.names, header)
        data = rows[layout.first :]
        if layout.names and len(layout.names) < layout.width:
            # R writes no name for its column of row names.
            has_row_names = len({row[0] for row in data if row}) == sum(map(any, data)) >= 5
            if not has_row_names or not 2 < layout.width == len(layout.names) + 1:
                raise ValueError(
                    f"{self.name} has {len(layout.names)} names in its header but {layout.width} cells in "
                    "its rows. Name every column, or pass --separator or --header-row."
                )
            layout = replace(layout, names=["", *layout.names])
        self._layout, self._cells = layout, max(layout.width, *map(len, rows)) + 1
        self._skip = lines[layout.first] - 1 if data else None
        self.has_header = bool(layout.names)
        self._name_columns(layout.names or [""] * layout.width)
        padded = [[*row, *[""] * layout.width][: layout.width] for row in reversed(layout.header_rows)]
        if len(padded) > 1 and layout.names not in padded:
            self.other_names = [unique_names(row)[0] for row in padded]
        self._probes = [
            i for i in layout.valued if i < layout.width and all(row[i : i + 1] < ["A"] for row in data[-3:])
        ]
        self._first_rows = data
        above = list(map(cleaned, rows[: layout.first]))
        used = layout.header_rows if self.other_names else [layout.names]
        if extra := [row for row in above if any(row) and not any(row[: len(each)] == each for each in used if each)]:
            more = f" and {len(extra) - 1} more" * (len(extra) > 1)
            self.notes.append(f"Skipped above the data: {shown(' '.join(filter(None, extra[0])))}{more}")

    @cached_property
    def sample(self) -> list[Sequence[str]]:  # type: ignore[override]
        width = self._layout.width
        rows = [row for row in self._first_rows if len(row) >= width or self.options.pad_rows][: sample_rows(width)]
        columns = zip_longest(*(row for row in rows if not self._layout.stray(cleaned(row))), fillvalue="")
        return list(islice(chain(columns, repeat(())), width))

    def _sniff(self, head: str) -> tuple[str, str]:
        """The separator, which occurs equally often in the most lines; and what escapes a quote."""
        if told := re.match(r'"?sep=(.)"?\n', head):
            head = head[told.end() :]
        escape = "\\" if re.search(r'\\"(?<!"..)[^\n,;\t|"]', head) and '""' not in head else '"'
        if separator := self.options.separator or (told and told[1]):
            return separator, escape
        unquoted = _QUOTED.sub("0", head[: 1 << 18]).split("\n")
        lines = list(islice(filter(str.strip, unquoted[:-1] or unquoted), 100)) or [""]
        lines = [line for line in lines if not COMMENT.match(line)] or lines
        if list(map(fold, self.options.names)) == [fold(lines[0])] and all(map(is_value, lines[1:])):
            # One column has no separator to show, and its commas are within numbers.
            return ";" if any("," in line for line in lines[1:]) else ",", escape
        if all(re.search(r"[;\t|]", line) for line in lines if "," in line):
            lines = [_DECIMAL_COMMA.sub(".", line) for line in lines]
        counts = {mark: Counter(line.count(mark) for line in lines if mark in line) for mark in ",;\t|"}
        merits = {
            mark: max((n, k) for k, n in each.items()) for mark, each in counts.items() if 2 * each.total() > len(lines)
        }
        mark = max(merits, key=merits.__getitem__, default="")
        return _SPACES if mark in ",\t" and _is_spaced(lines, mark) else mark or ",", escape

    def _blocks(self, requests: Sequence[Request]) -> Iterator[Block]:
        with closing(self._pieces()) as pieces:
            numbered = enumerate(pairwise(chain(pieces, [""])))
            pieces_and_ends = ((number, text, not after or after.isspace()) for number, (text, after) in numbered)
            yield from in_parallel(lambda piece: self._block(requests, *piece), pieces_and_ends)

    def _block(self, requests: Sequence[Request], number: int, text: str, last: bool) -> Block:
        cells = [f"c{index}" for index in range(self._cells)]
        wanted = [Wanted(cells[i], partial(value_sql, format), self.sample[i]) for i, format in requests]
        suspect, content = self._suspect_sql(cells, last), text.encode()
        # In the spare last cell, where no column's SQL meets it and asks for a second reading.
        end = f"\n{self._delimiter * (self._cells - 1)}{_END}\n"
        lines = content.count(b"\n") + (not text.endswith("\n"))
        size = len(content) + len(end.encode()) + 64
        with self._staged(content, end.encode()) as path:
            source = (
                f"read_csv({path}, auto_detect=false, header=false, hive_partitioning=false, parallel=false, "
                f"columns={{{', '.join(f'{cell}: VARCHAR' for cell in cells)}}}, new_line='\\n', "
                f"delim={literal(self._delimiter)}, quote='\"', escape={literal(self._escape)}, "
                f"null_padding=true, nullstr='\x1f', max_line_size={size}, "
                f"buffer_size={size})"
            )
            try:
                *columns, flags = query_cells(source, [*wanted, Wanted("", lambda _: suspect)], lines)
            except duckdb.InvalidInputException as error:
                raise self._malformed(number, str(error)) from None
            assert flags.values is not None
            if not len(flags) or flags.values[-1] != 2:
                raise ValueError(f"{self._where(number, len(flags))}: a quote is opened and never closed.")
            suspects = np.flatnonzero(flags.values[:-1]).tolist()
            with cursor() as connection:
                query = f"FROM {source} WHERE {suspect} > 0"
                rows = connection.execute(query).fetchall() if suspects else []
        strays = self._strays(number, text, dict(zip(suspects, rows, strict=False)), len(flags) - 1 if last else -1)
        kept = np.delete(np.arange(len(flags) - 1), list(strays))
        taken = kept if strays else slice(-1)
        place = partial(self._where_kept, number, sorted(strays))
        skipped = Counter(strays.values())
        if lines > len(flags) - 1:
            skipped += Counter({"empty row": self._blank_lines(text, last)})
        return Block([column[taken] for column in columns], place, skipped)

    def _blank_lines(self, text: str, last: bool) -> int:
        """How many lines DuckDB passes over, apart from those that end the file."""
        if "\n\n" not in text and not text.startswith("\n"):
            return 0
        text = text.rstrip("\n") if last else text
        if '"' in text:
            return sum(not row for _, row in self._records(text))
        return text.split("\n")[:-1].count("")

    def _suspect_sql(self, cells: Sequence[str], last: bool) -> str:
        """SQL that is 1 for a row that may not be plain data, 2 for the end mark, and otherwise 0."""
        layout = self._layout
        left, width = layout.left, layout.width
        rest = cells[left + (width - left > 2) : width]
        label = next((index for index in range(left, width) if index not in layout.valued), left)
        tests = [
            f"{cells[width - 1]} IS NULL",
            f"CASE WHEN {cells[width]} IS NOT NULL THEN trim(concat({', '.join(cells[width:])})) <> '' END",
            f"CASE WHEN {rest[0]} < '!' THEN trim(concat({', '.join(rest)}), ' \t') = '' END",
            *(f"regexp_full_match({cells[index]}, {literal(TOTAL.pattern)})" for index in {left, label} if last),
        ]
        # A header has a word where numbers belong, or one of the first header's names.
        for cell in {cells[index] for index in self._probes[:1] + self._probes[-1:]}:
            tests.append(f"CASE WHEN {cell} >= 'A' OR {cell} < '$' THEN {cell} NOT IN {BLANKS} END")
        if names := [name for row in layout.header_rows for name in row[:50] if name]:
            tests.append(f"{cells[label]} IN ({', '.join(literal(pad + name) for name in names for pad in ('', ' '))})")
        for row in layout.header_rows[1:]:
            tests += [f"{cells[index]} = {literal(row[index])}" for index in self._probes[:1] if index < len(row)]
        return f"CASE WHEN {cells[-1]} = '{_END}' THEN 2 WHEN {' OR '.join(tests)} THEN 1 ELSE 0 END::TINYINT"

    def _strays(self, piece: int, text: str, suspects: dict[int, tuple[str | None, ...]], end: int) -> dict[int, str]:
        """Which of the suspect records are not data, and what they are. `end` counts the file's last."""
        strays: dict[int, str] = {}
        after_gaps = set(re.findall(rf'\n\n"?([^\n"{re.escape(self._delimiter)}]*)', text)) if suspects else ()
        for record, cells in suspects.items():
            row, width = cleaned([cell for cell in cells if cell is not None]), self._layout.width
            sort = self._layout.stray(row, record - 1 in strays or cells[0] in after_gaps)
            if sort == "another table":
                raise ValueError(
                    f"{self._where(piece, record)}: {shown(', '.join(filter(None, row)))} looks like the header of "
                    "another table. Of several tables, keep one in the file, or join them under one header."
                )
            if sort:
                strays[record] = "total row" if sort == "total" else sort
            elif any(row[width:]) or (len(row) < width and not self.options.pad_rows):
                raise ValueError(f"{self._where(piece, record)}: {self._ragged(row)}")
        # Only the file's last row can be its total, and only if no other row has such a label.
        while end - 1 in strays and strays[end - 1] != "total row":
            end -= 1
        totals = [record for record, sort in strays.items() if sort == "total row"]
        is_category = bool(totals) and any(TOTAL.fullmatch(cell) for cells in self.sample for cell in cells)
        return {at: sort for at, sort in strays.items() if sort != "total row" or (at == end - 1 and not is_category)}

    def _ragged(self, row: Row) -> str:
        if len(row) > self._layout.width:
            advice = "Put quotes round any cell that holds the separator, or name the extra column."
        elif self.separator == _SPACES:
            advice = "Write NA for each missing cell."
        else:
            advice = "Add the missing separator, or pass --pad-rows if only the last cells are left out."
        return f"{len(row)} cells where the table has {self._layout.width}. {advice}"

    def _malformed(self, piece: int, error: str) -> ValueError:
        found = re.search(r"Line: (\d+)", error)
        line, row = self._locate(piece, int(found[1]) - 1 if found else 0, count_blank=True)
        problem = 'a quote is out of place. Inside a quoted cell, write " as "".'
        return ValueError(f"{self._place(line)}: {self._ragged(row) if 'Expected Number' in error else problem}")

    def _where_kept(self, piece: int, strays: Sequence[int], row: int) -> str:
        for stray in strays:
            row += stray <= row
        return self._where(piece, row)

    def _where(self, piece: int, record: int) -> str:
        return self._place(self._locate(piece, record, count_blank=False)[0])

    def _locate(self, piece: int, record: int, count_blank: bool) -> tuple[int, Row]:
        """A record's line and cells. Only errors need this, so the file is simply read again."""
        with closing(self._pieces()) as pieces:
            before = (self._skip or 0) + sum(text.count("\n") for text in islice(pieces, piece))
            records = [found for found in self._records(next(pieces)) if found[1] or count_blank]
        line, row = records[min(record, len(records) - 1)]
        return before + line, row

    def _place(self, line: int) -> str:
        return f"{self.name}, line {line}"

    def _row_number(self, line: int) -> int:
        return line

    def _records(self, text: str) -> Iterator[tuple[int, list[str]]]:
        """Each record's first line, from 1, and its cells."""
        escape = None if self._escape == '"' else self._escape
        lines = (match[0] for match in re.finditer(r".*\n|.+", text))  # most callers want only the first
        reader = csv.reader(lines, delimiter=self._delimiter, escapechar=escape, skipinitialspace=True)
        line = 1
        for row in reader:
            yield line, row
            line = reader.line_num + 1

    def _pieces(self) -> Generator[str, None, None]:
        """The text below the header, cut between rows."""
        if self._skip is None:
            return
        with self._text() as file:
            for _ in range(self._skip):
                self._line(file)
            while text := file.read(self._piece):
                lines = [text, self._line(file)]
                # An odd count of quotes means a line break within a cell, or else a lone quote as in 5".
                quotes, extra = sum(map(self._quotes, lines)), 0
                while quotes % 2 and extra < MAX_ROW and (line := self._line(file)):
                    lines.append(line)
                    quotes, extra = quotes + self._quotes(line), extra + len(line)
                yield self._normalised("".join(lines))

    def _quotes(self, text: str) -> int:
        if '"' not in text:
            return 0
        return text.count('"') - (text.count('\\"') if self._escape == "\\" else 0)

    def _line(self, file: TextIO) -> str:
        line = file.readline(MAX_ROW)
        if len(line) == MAX_ROW:
            raise ValueError(f"{self.name} has a line past the limit of {MAX_ROW:,} characters.")
        return line

    def _normalised(self, text: str) -> str:
        """The same lines, in a form that DuckDB reads."""
        if self.separator != _SPACES:
            return text
        words = (_WORD.findall(line) if '"' in line or line[:1] in "#%/" else line.split() for line in text.split("\n"))
        return "\n".join(map("\t".join, words))

    @contextmanager
    def _staged(self, *parts: bytes) -> Iterator[str]:
        """A temporary file, as SQL names it. DuckDB reads only UTF-8 with one kind of line end."""
        path = self._folder / f"{secrets.token_hex(8)}.csv"
        try:
            yield path_literal(staged(path, parts))
        finally:
            path.unlink(missing_ok=True)


def _is_spaced(lines: Sequence[str], mark: str) -> bool:
    """Whether runs of spaces part the cells, although most lines may hold a `mark`: a tab or a decimal comma."""
    words, last = [line.split() for line in lines], lines[-1]
    numbers = sum(map(bool, map(read_number, words[-1])))
    is_even = sum(len(each) == len(words[-1]) for each in words) >= max(0.9 * len(lines), len(lines) - 3)
    if not mark:
        is_headed = is_even and len(words[0]) >= max(len(words[-1]) - 1, 2) and len(lines) > 2
        return sum(map(is_value, words[-1])) > max(1, len(words[-1]) / 2) or (is_headed and numbers > 0)
    if mark == "," and any("," in _DECIMAL_COMMA.sub("", line) for line in lines):
        return False
    crowded = [cell for cell in last.split("\t") if sum(map(bool, map(read_number, cell.split()))) > 1]
    return is_even and 2 * numbers > len(words[-1]) and not all(map(read_number, crowded))
