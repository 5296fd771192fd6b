"""Each environment's own Dagster home."""

import os
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import yaml

from vault_engine.app.orchestration import schema_beside_ledger
from vault_engine.catalog.project import DEFAULT_ENVIRONMENT, Project, read_text
from vault_engine.catalog.yaml_files import parse_yaml
from vault_engine.common.errors import Problem, ProjectError, Refusal

SETTINGS_FILE = "dagster.yaml"
SETTINGS: dict[str, Any] = {
    "telemetry": {"enabled": False},
    "nux": {"enabled": False},
    "run_coordinator": {
        "module": "dagster.core.run_coordinator",
        "class": "QueuedRunCoordinator",
        "config": {"dequeue_interval_seconds": 1},
    },
    "sensors": {"use_threads": True, "num_workers": 4},
    "retention": {"sensor": {"purge_after_days": {"skipped": 1}}},
}
STORAGE_URL = "QVAULT_DAGSTER_STORAGE_URL"

_STORAGE_SETTINGS = ("storage", "run_storage", "event_log_storage", "schedule_storage")
_HEADER = f"# Written at every start. Put your own settings in {SETTINGS_FILE} beside vault.yaml.\n"


@dataclass(frozen=True)
class Home:
    folder: Path
    on_sqlite: bool
    has_users_settings: bool
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    """What Dagster must find in its environment. They may hold a password; the folder does not."""


def prepare_home(project: Project) -> Home:
    if given := _given_home(project):
        return Home(given, _on_sqlite(_read_settings(given)), has_users_settings=True)
    theirs = _read_settings(project.root)
    settings, variables = SETTINGS | theirs, {}
    if (
        _on_sqlite(settings)
        and project.settings.ledger.on_postgres
        and find_spec("dagster_postgres")
    ):
        settings["storage"] = {"postgres": {"postgres_url": {"env": STORAGE_URL}}}
        variables[STORAGE_URL] = _storage_beside_the_ledger(project)
    folder = project.state_dir / "dagster"
    folder.mkdir(parents=True, exist_ok=True)
    text, file = _HEADER + yaml.safe_dump(settings, sort_keys=False), folder / SETTINGS_FILE
    if not file.exists() or file.read_text() != text:
        draft = file.with_suffix(f".{os.getpid()}")
        draft.write_text(text)
        draft.replace(file)
    return Home(folder, _on_sqlite(settings), bool(theirs), variables)


def _given_home(project: Project) -> Path | None:
    """DAGSTER_HOME goes with QVAULT_ENV, so that `--env trial` never reports to production."""
    named = os.environ.get("DAGSTER_HOME")
    if not named or project.environment != (os.environ.get("QVAULT_ENV") or DEFAULT_ENVIRONMENT):
        return None
    folder = Path(named).expanduser().resolve()
    if not folder.is_dir():
        raise Refusal(f"DAGSTER_HOME is {named}, which is not a folder.", "Create it, or unset it.")
    return None if folder == project.state_dir / "dagster" else folder


def _on_sqlite(settings: dict[str, Any]) -> bool:
    return settings.keys().isdisjoint(_STORAGE_SETTINGS)


def _read_settings(folder: Path) -> dict[str, Any]:
    if not (folder / SETTINGS_FILE).exists():
        return {}
    problems: list[Problem] = []
    text = read_text(folder, SETTINGS_FILE, problems) or ""
    if not problems:
        parse_yaml(text, SETTINGS_FILE, problems)
    if problems:
        raise ProjectError(problems)
    # Read again, because Dagster wants YAML's own numbers and booleans.
    return dict(yaml.safe_load(text) or {})


def _storage_beside_the_ledger(project: Project) -> str:
    """In a schema of its own: Dagster's tables have some of the ledger's names."""
    arguments = schema_beside_ledger(project, "dagster")
    # dagster-postgres works with psycopg 2 only.
    return f"postgresql+psycopg2:///?{urlencode(arguments, quote_via=quote)}"
