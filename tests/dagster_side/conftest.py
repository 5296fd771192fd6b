import shutil
from contextlib import ExitStack
from functools import cache

import pytest
from alembic.script import ScriptDirectory
from dagster._core.storage.runs.sqlite import sqlite_run_storage

from tests.dagster_side.deployment import Deployment
from tests.projects import Project
from vault_assets.recording import open_instance
from vault_engine.catalog.project import read_project

_MIGRATIONS = {}


@pytest.fixture(autouse=True)
def migrations_read_once(monkeypatch):
    """Dagster reads all its migration files again for each database that it opens."""
    read = ScriptDirectory.from_config

    def remembered(config):
        folder = config.get_main_option("script_location")
        return _MIGRATIONS.setdefault(folder, read(config))

    monkeypatch.setattr(ScriptDirectory, "from_config", remembered)


@pytest.fixture(autouse=True)
def engines_made_once(monkeypatch):
    """Dagster makes an engine for each look at its runs, and so compiles every query afresh."""
    monkeypatch.setattr(
        sqlite_run_storage, "create_engine", cache(sqlite_run_storage.create_engine)
    )


@pytest.fixture(scope="session")
def empty_home(tmp_path_factory):
    """Copying one is much quicker than having Dagster make its tables."""
    project = read_project(Project(tmp_path_factory.mktemp("empty")).root)
    with open_instance(project) as instance:
        instance.get_runs_count()
    return project.state_dir / "dagster"


@pytest.fixture
def deploy(empty_home):
    """Loads a project's definitions, with the project's own Dagster home."""
    with ExitStack() as stack:

        def deploy(project, **options):
            settings = read_project(project.root)
            if not (home := settings.state_dir / "dagster").exists():
                shutil.copytree(empty_home, home)
            instance = stack.enter_context(open_instance(settings))
            return Deployment(project, instance, **options)

        yield deploy
