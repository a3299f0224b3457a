"""The command line: start-up, reading and writing beside the reader library alone, and memory on a large file."""

import os
import sys
from functools import partial

import duckdb
import numpy as np
import openpyxl
from python_calamine import CalamineWorkbook

from benchmarks.data import scratch
from benchmarks.timing import python, ratio, run_parts, side_by_side
from ranvier.data.files import open_table, table_writer
from ranvier.data.inference import Hints, fit_reading

MIXED = """SELECT 'C' || lpad(i::VARCHAR, 9, '0') AS id, DATE '2020-01-01' + (i % 900)::INT AS day,
    'town ' || hash(i) % 50 AS town, ['yes', 'no'][1 + i % 2] AS garden, round(random() * 1000, 2) AS a,
    round(random(), 5) AS b, (random() * 9e4)::INT AS c, CASE WHEN i % 11 > 0 THEN round(random() * 9, 3) END AS d,
    round(random() * 1000, 2) AS e, round(random(), 5) AS f, (random() * 90)::INT AS g,
    round(hash(i) % 50 + random() * 50, 1) AS y FROM range({}) AS rows(i)"""
WIDE = "SELECT " + ", ".join(f"round(random(), 4) AS x{i}" for i in range(200)) + " FROM range({})"
FILES = {
    "mixed.csv": (MIXED, 1_000_000), "wide.csv": (WIDE, 60_000), "mixed.parquet": (MIXED, 1_000_000),
    "mixed.xlsx": (MIXED, 20_000),
}  # fmt: skip
#: A child's peak memory starts from its parent's size, so a small process in between does the measuring.
MEASURE = """
import resource, subprocess, sys, timeit
seconds = timeit.timeit(lambda: subprocess.run(sys.argv[1:], check=True, capture_output=True), number=1)
print(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def make(name, query, rows):
    if (path := scratch(name)).suffix == ".xlsx":
        book, table = openpyxl.Workbook(write_only=True), duckdb.sql(query.format(rows))
        sheet = book.create_sheet()
        for row in [table.columns, *table.fetchall()]:
            sheet.append(row)
        book.save(path)
    else:
        duckdb.sql(f"COPY ({query.format(rows)}) TO '{path}'")
    return path


def read_whole(path):
    hints = Hints({}, {})
    with open_table(path) as file:
        return fit_reading(file.read(range(len(file.names)), hints), hints)[0]


def library_read(path):
    if path.suffix == ".xlsx":
        return CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    return duckdb.sql(f"FROM '{path}'").fetchnumpy()


def pass_through(path, reading, output):
    """What `predict --keep` does, without the model."""
    with open_table(path) as file, table_writer(output) as write:
        for table in file.batches([(0, None), *((at, reading.columns[at].format) for at in reading.used)]):
            ids, values = table.data[0], reading.read(table, places=range(1, len(table.names)))
            write({"id": ids.spread(np.array(ids.objects, object)), "prediction": np.sqrt(values[-1])})


def library_pass_through(path, output):
    first, *_, last = library_read(path).values()
    with duckdb.connect() as connection:
        connection.register("result", {"id": first, "prediction": np.sqrt(last)})
        connection.execute(f"COPY result TO '{output}'")


def start(turns=5):
    """Whole processes."""
    times = side_by_side({command: partial(python, "-m", "ranvier", command) for command in ("--help", "demo")}, turns)
    return ({"Command": command, "Seconds": seconds} for command, seconds in times.items())


def tables(files=tuple(FILES)):
    """Ranvier's time over that of the library that it reads with."""
    for name in files:
        path, output = make(name, *FILES[name]), scratch("out.csv")
        jobs = {"Read for training": (partial(read_whole, path), partial(library_read, path))}
        if path.suffix != ".xlsx":
            ours = partial(pass_through, path, read_whole(path), output)
            jobs["Read in batches and write"] = ours, partial(library_pass_through, path, output)
        for job, pair in jobs.items():
            ours, library = side_by_side(dict(enumerate(pair)), turns=2).values()
            row = {"File": name, "MB": path.stat().st_size / 1e6, "Job": job}
            yield row | {"Ranvier, s": ours, "Library alone, s": library, "Ratio": ratio(ours, library)}


def memory(rows=12_300_000):
    """`ranvier predict` on a large file."""
    model, large, small = scratch("model.rvn"), make("large.csv", MIXED, rows), make("small.csv", MIXED, 5000)
    python("-m", "ranvier", "train", small, "--target", "y", "--quality", "fast", "-o", model)
    command = sys.executable, "-m", "ranvier", "predict", model, large, "--keep", "id", "-o", os.devnull
    seconds, peak = map(float, python("-c", MEASURE, *command).split())
    yield {"MB of CSV": large.stat().st_size / 1e6, "Seconds": seconds, "Peak MB": peak / 1e6}


if __name__ == "__main__":
    run_parts(start, tables, memory)
