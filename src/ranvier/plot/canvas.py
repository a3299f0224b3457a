"""What the pictures share."""

from matplotlib import pyplot
from matplotlib.axes import Axes

#: For what is positive and what is negative. People who confuse red and green can tell them apart.
BLUE, RED = "#2166ac", "#b2182b"


def axes(given: Axes | None, size: tuple[float, float] = (6, 4.5)) -> Axes:
    return given or pyplot.subplots(figsize=size, layout="constrained")[1]
