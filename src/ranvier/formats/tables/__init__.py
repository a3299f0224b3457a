"""Tables as people save them: delimited text, workbooks, Parquet, LETOR and FANN data.

`open_table` finds a file's layout. `read_table` decides what each column means and reads them all;
`read_batches` reads a later file by those decisions, in bounded memory.
"""

from ranvier.formats.tables.columns import Column, Kind
from ranvier.formats.tables.options import Options
from ranvier.formats.tables.reading import Rows, Tally, read_batches, read_table
from ranvier.formats.tables.sources import open_table
from ranvier.formats.tables.table import Table, UnknownName
from ranvier.formats.tables.writing import table_writer

__all__ = [
    "Column",
    "Kind",
    "Options",
    "Rows",
    "Table",
    "Tally",
    "UnknownName",
    "open_table",
    "read_batches",
    "read_table",
    "table_writer",
]
