"""What other systems, and other versions of the libraries, need of Ranvier."""

import numpy as np
import pandas as pd
import pytest

from ranvier.backends.cpu.jit import compile_object
from ranvier.backends.cpu.vector.builder import Builder, Target
from ranvier.backends.cpu.vector.values import ADDRESS, INT, Pointer
from tests.io.processes import run_python

pytestmark = pytest.mark.quick

#: Denies new files in a folder, to root too. On Windows, `tempfile` would answer by trying two billion more names.
DENY_WRITING = """
import os

def deny(event, arguments, folder=sys.argv.pop(1) + os.sep):
    if event.startswith(("open", "tempfile.")) and str(arguments[0]).startswith(folder):
        assert event == "open", "tempfile is used in a folder that cannot be written"
        if arguments[2] & os.O_CREAT:
            raise PermissionError(13, "Permission denied")

sys.addaudithook(deny)
"""


@pytest.mark.parametrize(
    ("target", "probe", "store"),
    [
        # mov qword [rsp], 0; and mov qword [rcx], 7, since Windows passes the first argument in rcx
        (Target("x86_64-pc-windows-msvc", "x86-64", "", 16, 16), "48c7042400000000", "48c70107000000"),
        # str xzr, [sp]; and str x8, [x0]
        (Target("aarch64-pc-windows-msvc", "generic", "", 16, 32), "ff0300f9", "080000f9"),
    ],
    ids=["x86-64", "Arm"],
)
def test_code_for_windows_is_elf_with_its_calling_convention_and_probes_a_large_stack_frame(target, probe, store):
    code = Builder(target, np.dtype(np.float32))
    with code.function("large", ADDRESS, ADDRESS) as (word, function):
        Pointer(word, INT)[0] = 7
        code.call(function, code.scratch(5000).address)
    binary = compile_object(str(code), target)
    assert binary.startswith(b"\x7fELF")
    assert bytes.fromhex(probe) in binary
    assert bytes.fromhex(store) in binary
    assert b"chkstk" not in binary


def test_a_code_cache_that_cannot_be_written_is_passed_over_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("RANVIER_CACHE", str(tmp_path))
    result = run_python(f"{DENY_WRITING}print(rv.Network(2, [rv.Dense(3)]).predict(np.eye(2)).shape)", tmp_path)
    assert (result.stdout, result.stderr, list(tmp_path.iterdir())) == ("(2, 3)\n", "", [])


def test_an_output_folder_that_cannot_be_written_is_refused_at_once(tmp_path):
    (data := tmp_path / "rows.csv").write_text("x,y\n1,2\n")
    command = f"from ranvier.cli import main\n{DENY_WRITING}main()"
    result = run_python(command, tmp_path, "train", data, "--target", "y", "-o", tmp_path / "model.rvn")
    assert "cannot be written: Permission denied" in " ".join(result.stderr.split())


def test_the_command_trains_and_predicts_on_zoned_nanosecond_timestamps(tmp_path, monkeypatch):
    """Click before 8.5 cannot start the command, and DuckDB 2.0.0 cannot read such a column."""
    monkeypatch.chdir(tmp_path)
    days = np.random.default_rng(0).permutation(200)
    when = pd.Timestamp("2024-01-01", tz="Europe/Paris") + pd.to_timedelta(days, "D")
    pd.DataFrame({"when": when.as_unit("ns"), "sales": 3.0 * days}).to_parquet("sales.parquet")
    for command in "train sales.parquet -t sales -o m.rvn --quality fast", "predict m.rvn sales.parquet -o out.csv":
        result = run_python("from ranvier.cli import main; main()", *command.split())
        assert result.returncode == 0, result.stderr
    assert np.corrcoef(pd.read_csv("out.csv").iloc[:, -1], days)[0, 1] > 0.9
