"""What a Dagster run asks of the engine."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import dagster as dg

from vault_assets.layout import Asset, Layout
from vault_assets.partitions import Place
from vault_engine.common.errors import Refusal
from vault_engine.planner.selection import Selection
from vault_engine.planner.state import context_columns
from vault_resources.dagster_internals import Cell
from vault_sensors.tags import SENSOR_TAG, STALLED_TAG

PARTITION_TAG = "dagster/partition"
_BACKFILL_TAG, _PARENT_BACKFILL_TAG = "dagster/backfill", "dagster/parent_backfill_id"
RANGE_TAGS = ("dagster/asset_partition_range_start", "dagster/asset_partition_range_end")


@dataclass(frozen=True)
class Request:
    selections: list[Selection]
    """The engine runs them in turn."""
    planned: set[Cell]
    """What Dagster shows as in progress from the start."""
    named: list[tuple[Asset, Place]] = field(default_factory=list)
    """For Materialize: all that Dagster expects to hear about."""
    finishes: bool = False
    """It re-executes something that did not succeed, and so repeats nothing that is done."""


def read_request(
    context: dg.AssetExecutionContext,
    layout: Layout,
    given: Selection | None,
    is_done: Callable[[Asset], bool],
) -> Request:
    """`given` is the selection of the command that started the run, if any. Raises Refusal.

    `is_done` is asked about tables without partitions.
    """
    run = context.run
    assets = [layout.assets[key] for key in context.selected_asset_keys if key in layout.assets]
    partitioned = [asset for asset in assets if asset.partitioning.definition]
    keys = _partition_keys(context, partitioned[0]) if partitioned else []
    planned = {
        (a.key, key) for a in assets for key in (keys if keys and a in partitioned else [None])
    }
    if given:
        return Request([given], planned)
    if SENSOR_TAG in run.tags:
        # Re-execute keeps the tags, and stands for a person who wants the failure tried again.
        return Request([Selection(attended=run.parent_run_id is not None)], planned)
    if not assets:
        raise Refusal(
            "None of this can be run: a check runs with its table's job, so materialize the table.",
            "If the table has left the project, reload the definitions.",
        )
    if partitioned and not keys:
        return Request([Selection(jobs=_job_names(assets))], planned)
    if _follows_a_failure(context):
        owed = [asset for asset in assets if asset in partitioned or not is_done(asset)]
        owed += _rest_of_backfill(context, layout, partitioned[0]) if partitioned else []
        named = _materialize(layout, assets, keys, planned).named
        selections = map(_what_is_left, _materialize(layout, owed, keys, planned).selections)
        return Request(list(selections), planned, named, finishes=True)
    return _materialize(layout, assets, keys, planned)


def _follows_a_failure(context: dg.AssetExecutionContext) -> bool:
    """Not if that run stalled before it began, since what it asked for is then not yet owed."""
    run, instance = context.run, context.instance
    if parent := run.parent_run_id and instance.get_run_by_id(run.parent_run_id):
        return not parent.is_success and STALLED_TAG not in parent.tags
    backfill = (name := run.tags.get(_PARENT_BACKFILL_TAG)) and instance.get_backfill(name)
    return bool(backfill and backfill.status.value in ("COMPLETED_FAILED", "FAILED", "CANCELED"))


def _rest_of_backfill(context: dg.AssetExecutionContext, layout: Layout, one: Asset) -> list[Asset]:
    """Its other runs' tables: a job may wait for a reader of its own table, on an earlier date."""
    name = context.run.tags.get(_BACKFILL_TAG)
    backfill = context.instance.get_backfill(name) if name else None
    keys = (backfill and backfill.asset_selection) or ()
    return [asset for key in keys if (asset := layout.assets.get(key)) and asset.batch == one.batch]


def _what_is_left(selection: Selection) -> Selection:
    """Dagster may split it into several runs, in any order, so each brings what it waits for."""
    jobs = tuple(f"+{name}" for name in selection.jobs) if selection.dated else selection.jobs
    return replace(selection, jobs=jobs, first=None, rerun=False, lenient=False)


def _partition_keys(context: dg.AssetExecutionContext, asset: Asset) -> Sequence[str]:
    tags, definition = context.run.tags, asset.partitioning.definition
    if PARTITION_TAG in tags:
        return [tags[PARTITION_TAG]]
    if RANGE_TAGS[0] not in tags or definition is None:
        return []
    span = dg.PartitionKeyRange(*(tags[name] for name in RANGE_TAGS))
    with dg.partition_loading_context(dynamic_partitions_store=context.instance):
        keys = definition.get_partition_keys_in_range(span)
    if not keys:
        raise Refusal(
            f"There is no partition from {span.start} to {span.end}.",
            "Ask for one context at a time, with the earlier date first.",
        )
    return keys


def _materialize(
    layout: Layout, assets: list[Asset], keys: Sequence[str], planned: set[Cell]
) -> Request:
    again = Selection(rerun=True, lenient=True)
    partitioned = [asset for asset in assets if asset.partitioning.definition]
    plain = [asset for asset in assets if not asset.partitioning.definition]
    try:
        places = [partitioned[0].partitioning.place(key) for key in keys]
    except KeyError as error:
        raise Refusal(f"There is no context {error}.", "Reload the definitions.") from error
    # A selection of dates leaves out batches that have none, so those run before and after it.
    needed = layout.catalog.relatives(_job_names(partitioned), upstream=True)
    before = tuple(name for name in _job_names(plain) if name in needed)
    after = tuple(name for name in _job_names(plain) if name not in needed)
    selections = [
        replace(again, jobs=before),
        *(_by_partition(layout, partitioned, places, again) if partitioned else ()),
        replace(again, jobs=after),
    ]
    named: list[tuple[Asset, Place]] = [(asset, (None, "")) for asset in plain]
    named += [(asset, place) for place in places for asset in partitioned]
    return Request([selection for selection in selections if selection.jobs], planned, named)


def _by_partition(
    layout: Layout, assets: list[Asset], places: list[Place], base: Selection
) -> list[Selection]:
    batch = layout.catalog.batches[assets[0].batch]
    base = replace(base, jobs=_job_names(assets))
    if calendar := batch.calendar:
        periods = sorted((calendar.period(day) for day, _ in places if day), key=lambda p: p.at)
        base = replace(base, first=periods[0].key, last=periods[-1].key)
    contexts = dict.fromkeys(context for _, context in places)
    if contexts.keys() == batch.contexts.keys():
        return [base]
    return [replace(base, context=context_columns(context)) for context in contexts]


def _job_names(assets: Iterable[Asset]) -> tuple[str, ...]:
    return tuple(sorted({job.name for asset in assets for job in asset.writers}))
