"""`ranvier info`."""

from pathlib import Path

from ranvier.cli.model import Model
from ranvier.cli.paths import check_paths
from ranvier.cli.terminal import show


def run_info(path: Path, as_json: bool) -> None:
    check_paths([path], [])
    show(Model.load(path).summary, as_json)
