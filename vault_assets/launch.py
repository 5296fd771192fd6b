"""`qvault run --dagster`: a command's run as a Dagster run, in the command's own process."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import dagster as dg

from vault_assets.build import all_assets
from vault_assets.home import SETTINGS_FILE, prepare_home
from vault_assets.layout import Layout
from vault_assets.targets import Target, target_of
from vault_engine.app.vault import Vault
from vault_engine.catalog.project import Project
from vault_engine.common.errors import Refusal, VaultError
from vault_engine.common.secrets import redact
from vault_engine.planner.selection import Selection
from vault_engine.runner.cancellation import Cancellation
from vault_engine.runner.events import Listener
from vault_engine.runner.report import RunReport
from vault_resources.dagster_event_log import OpenEventLog
from vault_resources.engine import ENGINE_RESOURCE, Caller, engine_resource
from vault_sensors.work import reachable_work

_NO_CONSOLE_LOG = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def run_through_dagster(
    vault: Vault,
    selection: Selection,
    *,
    workers: int | None = None,
    listener: Listener = lambda event: None,
    stop: Cancellation | None = None,
) -> RunReport:
    """Like `Vault.run`, and recorded in the environment's Dagster home."""
    caller = Caller(vault, selection, workers, listener, stop or Cancellation())
    vault.refresh()  # What it would say, the run says again.
    with vault.planning.rehearsal(selection) as (planner, _):
        work = reachable_work(planner)
    if not work:
        return vault.run(selection, workers=workers, listener=listener, stop=caller.stop)
    layout = Layout(vault.catalog, vault.clock())
    # On the main thread Dagster would take over the signals with which the caller cancels.
    with (
        open_instance(vault.project) as instance,
        ThreadPoolExecutor(1, "qvault-dagster") as thread,
        suppress(dg.DagsterExecutionInterruptedError),
    ):
        target = target_of(layout, instance, work)
        thread.submit(
            _job(layout, caller, target).execute_in_process,
            run_config=_NO_CONSOLE_LOG,
            instance=instance,
            raise_on_error=False,
            tags=target.tags,
        ).result()
    if isinstance(caller.outcome, BaseException):
        raise caller.outcome
    if caller.outcome is None:
        raise VaultError("Dagster's run ended before the engine began. See why with: qvault dev")
    return caller.outcome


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


def _job(layout: Layout, caller: Caller, target: Target) -> dg.JobDefinition:
    name = layout.job_names[target.batch]
    return dg.Definitions(
        assets=all_assets(layout, {ENGINE_RESOURCE}, shown=False),
        jobs=[dg.define_asset_job(name, dg.AssetSelection.assets(*target.keys).without_checks())],
        resources={ENGINE_RESOURCE: engine_resource(lambda: caller.vault, caller)},
    ).resolve_job_def(name)
