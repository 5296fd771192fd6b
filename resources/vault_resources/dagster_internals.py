"""Uses of Dagster's private API in runs. Tests of each fail when Dagster changes it."""

import logging

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition
from dagster._core.events import AssetMaterializationPlannedData
from dagster._core.remote_origin import GrpcServerCodeLocationOrigin

RELOAD_SECONDS = 300

AssetJob = UnresolvedAssetJobDefinition
Cell = tuple[dg.AssetKey, str | None]
"""An asset and one of its partitions."""


def plan_cell(run: dg.DagsterRun, instance: dg.DagsterInstance, cell: Cell, step: str) -> None:
    """Show a cell as in progress, and as failed if the run fails before it is materialized."""
    _report_planned(instance, run.run_id, run.job_name, step, cell)


def unplan_cell(instance: dg.DagsterInstance, cell: Cell) -> None:
    """Dagster colours a cell by the last run that planned it. This plan belongs to no run."""
    _report_planned(instance, "", "", "", cell)


def _report_planned(
    instance: dg.DagsterInstance, run_id: str, job: str, step: str, cell: Cell
) -> None:
    planned = dg.DagsterEvent.build_asset_materialization_planned_event(
        job, step, AssetMaterializationPlannedData(*cell)
    )
    instance.report_dagster_event(planned, run_id, logging.DEBUG)


def mark_unfinished(run: dg.DagsterRun, instance: dg.DagsterInstance, key: dg.AssetKey) -> None:
    """Re-execution from a failed asset leaves out one that has any partition done, unless so."""
    why = "Some of the partitions that were asked for are not done."
    verdict = dg.AssetCheckEvaluation(key, "finished", False, description=why, blocking=True)
    kind = dg.DagsterEventType.ASSET_CHECK_EVALUATION.value
    event = dg.DagsterEvent(kind, run.job_name, event_specific_data=verdict, message=why)
    instance.report_dagster_event(event, run.run_id, logging.DEBUG)


def last_event_id(instance: dg.DagsterInstance) -> int:
    return instance.event_log_storage.get_maximum_record_id() or 0


def latest_materialization(
    instance: dg.DagsterInstance, cell: Cell
) -> AssetCheckEvaluationTargetMaterializationData | None:
    """Dagster shows a check's result only while it points at this."""
    wanted = dg.AssetRecordsFilter(cell[0], asset_partitions=[cell[1]] if cell[1] else None)
    for record in instance.fetch_materializations(wanted, limit=1).records:
        return AssetCheckEvaluationTargetMaterializationData(
            storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
        )
    return None


def reload_code_location(origin: object) -> bool:
    """What the Reload button does. False where the code server cannot be asked to."""
    if not isinstance(origin, GrpcServerCodeLocationOrigin):
        return False
    return not origin.create_client().reload_code(RELOAD_SECONDS).serialized_error
