"""From the columns of a raw table to the inputs of a network, as plain data."""

from ranvier.encoding.cells import Column, Kind
from ranvier.encoding.encoding import Encoding
from ranvier.encoding.fitting import Resolution, fit_encoding
from ranvier.encoding.inputs import Binned, Coded, Cycle, Input, Missing, Scaled
from ranvier.encoding.table import Table

__all__ = [
    "Binned",
    "Coded",
    "Column",
    "Cycle",
    "Encoding",
    "Input",
    "Kind",
    "Missing",
    "Resolution",
    "Scaled",
    "Table",
    "fit_encoding",
]
