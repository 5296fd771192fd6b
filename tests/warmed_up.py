"""Importing this makes a first run, whose imports and compiled queries every fork inherits."""

import gc
import tempfile
from pathlib import Path

import tests.faults.victim  # noqa: F401
from tests.history.shop import balances, day
from tests.projects import Project

with tempfile.TemporaryDirectory() as folder:
    project = Project(Path(folder))
    balances(project, days=1)
    project.cli("run", "--rerun", "--date", day(1), expect=0)
    project.cli("undo", "--date", day(1), "--yes", expect=0)
gc.collect()
gc.freeze()
gc.set_threshold(200_000)
