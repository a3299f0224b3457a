"""Weka's ARFF: a list of attributes, and then comma-separated rows with either kind of quote.

SciPy's reader takes neither text attributes nor letters beyond ASCII, and holds the file whole.
"""

import re
from dataclasses import replace
from typing import TextIO

from ranvier.data.files.delimited import DelimitedFile

_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"\s*@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_QUOTED_CELL = re.compile(rf"(?<![^,\n])[ \t]*({_QUOTED})[ \t]*")


class ArffFile(DelimitedFile):
    def _preamble(self, file: TextIO) -> tuple[int, str]:
        """The `@data` line is given as a header of the attributes' names."""
        names, count = list[str](), 0
        while (line := self._line(file)) and not line.strip().lower().startswith("@data"):
            count += 1
            if attribute := _ATTRIBUTE.match(line):
                if attribute[2].startswith("{"):
                    self.storages[len(names)] = "category"
                names.append(attribute[1])
        if not line or not names:
            raise ValueError(f"{self.name} starts as ARFF does, but has no @attribute lines followed by @data.")
        self.options = replace(self.options, header_row=count + 1, decimal=".")
        return count, ",".join(names) + "\n"

    def _sniff(self, head: str) -> tuple[str, str]:
        return ",", '"'

    def _normalised(self, text: str) -> str:
        if re.search(r"(?m)^\s*\{\s*(\d+\s|\})", text):
            raise ValueError(f"{self.name} is sparse ARFF. Save it dense, with Weka's filter SparseToNonSparse.")
        return _QUOTED_CELL.sub(_requoted, re.sub(r"(?m)^[ \t]*%.*", "", text))


def _requoted(match: re.Match[str]) -> str:
    return '"' + re.sub(r"""\\(['"\\%])""", r"\1", match[1][1:-1]).replace('"', '""') + '"'
