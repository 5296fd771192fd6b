"""Dagster's side of `qvault run --dagster`: a run whose step follows the command's engine."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import dagster as dg

from vault_assets.build import all_assets
from vault_assets.home import SETTINGS_FILE, prepare_home
from vault_assets.layout import Layout
from vault_assets.targets import Target, target_of
from vault_engine.catalog.project import Project
from vault_engine.common.errors import Refusal
from vault_engine.common.secrets import redact
from vault_engine.planner.waits import Standing
from vault_resources.dagster_event_log import OpenEventLog
from vault_resources.engine import ENGINE_RESOURCE, command_resource
from vault_resources.progress import Command

_NO_CONSOLE_LOG = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def record_run(command: Command, work: Sequence[Standing], ready: Callable[[], None]) -> None:
    """Returns when Dagster's run has ended. Calls `ready` once Dagster has taken its settings."""
    vault = command.vault
    layout = Layout(vault.catalog, vault.clock())
    with open_instance(vault.project) as instance, suppress(dg.DagsterExecutionInterruptedError):
        ready()
        target = target_of(layout, instance, work)
        _job(layout, command, target).execute_in_process(
            run_config=_NO_CONSOLE_LOG,
            instance=instance,
            raise_on_error=False,
            run_id=command.run_id,
            tags=target.tags,
        )


@contextmanager
def open_instance(project: Project) -> Iterator[dg.DagsterInstance]:
    home = prepare_home(project)
    overrides: dict[str, Any] = {
        # Capturing the step's output would take the terminal away from the progress display.
        "compute_logs": {
            "module": "dagster._core.storage.noop_compute_log_manager",
            "class": "NoOpComputeLogManager",
        }
    }
    if home.on_sqlite:
        overrides["event_log_storage"] = {
            "module": OpenEventLog.__module__,
            "class": OpenEventLog.__name__,
            "config": {"base_dir": str(home.folder / "history" / "runs")},
        }
    os.environ.update(home.variables)
    try:
        with _load_instance(home.folder, overrides) as instance:
            yield instance
    finally:
        for name in home.variables:
            del os.environ[name]


def _load_instance(folder: Path, overrides: dict[str, Any]) -> dg.DagsterInstance:
    try:
        return dg.DagsterInstance.local_temp(str(folder), overrides)
    except Exception as error:
        cause = redact(str(error).split("\nStack Trace")[0].strip())
        raise Refusal(f"Dagster cannot start from {folder / SETTINGS_FILE}: {cause}") from None


def _job(layout: Layout, command: Command, target: Target) -> dg.JobDefinition:
    name = layout.job_names[target.batch]
    return dg.Definitions(
        assets=all_assets(layout, {ENGINE_RESOURCE}, shown=False),
        jobs=[dg.define_asset_job(name, dg.AssetSelection.assets(*target.keys).without_checks())],
        resources={ENGINE_RESOURCE: command_resource(command)},
    ).resolve_job_def(name)
