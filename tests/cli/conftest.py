import io
import json
import os
import shlex
import subprocess
import sys
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from ranvier.cli.app import app


def invoke(command, *more, stdin=None, code=0):
    result = CliRunner().invoke(app, [*shlex.split(command), *map(str, more)], stdin, catch_exceptions=False)
    assert result.exit_code == code, result.output
    if code == 0 and "--json" in command:
        result.json = json.loads(result.stdout)
    elif code == 0 and command.startswith("predict") and result.stdout:
        result.frame = pd.read_csv(io.StringIO(result.stdout))
    return result


@pytest.fixture(scope="session")
def houses():
    random, rows = np.random.default_rng(0), 300
    frame = pd.DataFrame(
        {
            "id": [f"{number:05}" for number in range(rows)],
            "sold": (np.datetime64("2022-01-01") + random.integers(0, 300, rows).astype("m8[D]")).astype(str),
            "town": random.choice(["Zürich", "Köln, Süd", "Basel"], rows),
            "area": random.uniform(30, 200, rows).round(2),
            "rooms": random.integers(1, 6, rows),
        }
    )
    value = 30 * frame["area"] + 2000 * (frame["town"] == "Zürich") + 200 * frame["rooms"]
    frame["price"] = (value + random.normal(0, 200, rows)).round(1)
    frame["market"] = np.where(frame["price"] > 6500, "luxury", "ordinary")
    return frame


@pytest.fixture(scope="session")
def trained(tmp_path_factory, houses):
    """A folder with houses.csv, and price.rvn and market.rvn trained on it."""
    folder = tmp_path_factory.mktemp("trained")
    with chdir(folder):
        houses.to_csv("houses.csv", index=False)
        invoke("train houses.csv -t price --ignore market -o price.rvn --quality fast --report price.html")
        invoke("train houses.csv -t market --ignore price -o market.rvn --quality fast --report market.html")
    return folder


@pytest.fixture
def ranvier(tmp_path, monkeypatch, trained):
    """Runs a command in a copy of the trained folder, and checks its exit code."""
    for path in trained.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    monkeypatch.chdir(tmp_path)
    return invoke


@pytest.fixture
def start(ranvier):
    """Starts a command in a process of its own."""

    def start(command, flags=(), environment=None, **options):
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"} | options
        arguments = [sys.executable, *flags, "-m", "ranvier", *shlex.split(command)]
        return subprocess.Popen(arguments, env=variables | (environment or {}), **options)

    return start
