"""Makes each partition's colour in Dagster agree with the ledger, whoever ran the work."""

import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta

import dagster as dg

from vault_assets.checks import report_checks
from vault_assets.deliveries import DELIVERED, Outcome, event_for, ledger_name, outcomes_of
from vault_assets.keys import Kind
from vault_assets.layout import Asset, Layout
from vault_assets.observations import observe
from vault_engine.app.orchestration import LedgerRecords, StoredDate, read_records
from vault_engine.app.vault import Vault
from vault_engine.planner.state import Status
from vault_resources import dagster_storage
from vault_resources.dagster_internals import plan_cell, unplan_cell
from vault_resources.dagster_storage import Colour

SECONDS_PER_TICK = 10.0
OUTSIDE_TAG = "qvault/failed_outside_dagster"

_CLOCKS_DIFFER = timedelta(seconds=5)
_DONE = (*DELIVERED, Status.STALE)


class Colours:
    """Compares only the assets whose cells have changed, or that a Dagster run has planned."""

    def __init__(self) -> None:
        self._seen: tuple[Layout, str, int, datetime] | None = None
        self._runs_seen: set[str] = set()
        self._pending: dict[dg.AssetKey, None] = {}
        self._rows: dict[str, int | None] = {}

    def correct(self, vault: Vault, layout: Layout, instance: dg.DagsterInstance) -> int:
        """Returns the number of partitions that it corrected. Call it while no run reports."""
        self._find_pending(vault, layout, instance)
        corrected, until = 0, time.monotonic() + SECONDS_PER_TICK
        painter = _Painter(vault, layout, instance, self._rows)
        while self._pending and time.monotonic() < until:
            key = next(iter(self._pending))
            corrected += painter.correct(layout.assets[key]) if key in layout.assets else 0
            del self._pending[key]
        return corrected

    def _find_pending(self, vault: Vault, layout: Layout, instance: dg.DagsterInstance) -> None:
        now, seen = datetime.now(UTC), self._seen
        with read_records(vault) as records:
            ledger, revision = records.ledger_id(), records.revision()
            keys: Iterable[dg.AssetKey] = layout.assets
            if seen and seen[:2] == (layout, ledger):
                jobs = records.jobs_changed(seen[2]) if revision != seen[2] else ()
                keys = {asset.key for job in jobs for asset in layout.assets_of.get(job, ())}
            before, self._rows = self._rows, records.row_counts()
        recounted = ((Kind.TABLE, table) for table, _ in self._rows.items() - before.items())
        self._pending |= dict.fromkeys(layout.keys[s] for s in recounted if s in layout.keys)
        self._pending |= dict.fromkeys(keys)
        recent = dg.RunsFilter(updated_after=(seen[3] if seen else now) - _CLOCKS_DIFFER)
        ended = {run.run_id: run for run in instance.get_runs(recent) if run.is_finished}
        for run in (run for run_id, run in ended.items() if run_id not in self._runs_seen):
            if OUTSIDE_TAG not in run.tags:
                self._pending |= dict.fromkeys(run.asset_selection or layout.assets)
        self._seen, self._runs_seen = (layout, ledger, revision, now), set(ended)


class _Painter:
    def __init__(
        self,
        vault: Vault,
        layout: Layout,
        instance: dg.DagsterInstance,
        rows: Mapping[str, int | None],
    ) -> None:
        self._vault, self._layout, self._instance, self._rows = vault, layout, instance, rows
        self._failed_runs: dict[str, dg.DagsterRun] = {}

    def correct(self, asset: Asset) -> int:
        instance, batch = self._instance, self._layout.catalog.batches[asset.batch]
        checks = [c.key for c in self._layout.checks.values() if c.key.asset_key == asset.key]
        if checks:
            dagster_storage.forget_checks_never_run(instance, asset.key)
        # Dagster is read first: what changes in the ledger afterwards is compared again.
        shown = dagster_storage.colours_shown(instance, asset.key, asset.partitioning.definition)
        with read_records(self._vault) as records:
            jobs = [job.name for job in asset.writers]
            stored = records.dates_of(asset.batch, jobs, only_latest=bool(batch.event))
        dates = {
            asset.partitioning.key(each.business_date, each.context): each
            for each in stored
            if each.context in batch.contexts and bool(each.business_date) == bool(batch.calendar)
        }
        if not asset.partitioning.definition:
            shown = {key: colour for key, colour in shown.items() if dates}
        count, grey = 0, []
        for key in {**shown, **dates}:
            wanted = _colour(asset, dates[key]) if key in dates else Colour.GREY
            has = shown.get(key, Colour.GREY)
            if wanted is has or Colour.RUNNING in (wanted, has):
                continue
            if wanted is Colour.GREEN:
                self._paint_green(asset, key, dates[key])
            elif wanted is Colour.RED:
                self._paint_red(asset, key, dates[key])
            elif key is not None:
                grey.append(key)
            elif has is Colour.RED:
                unplan_cell(instance, (asset.key, None))
            else:
                continue  # A table without dates that is due again still has its last rows.
            count += 1
        dagster_storage.withdraw(instance, asset.key, grey)
        stale = {
            key: note
            for key, date in dates.items()
            for status, note in date.cells.values()
            if status is Status.STALE
        }
        kind, name = asset.subject
        observe(instance, asset.key, self._rows.get(name) if kind is Kind.TABLE else None, stale)
        return count

    def _paint_green(self, asset: Asset, key: str | None, date: StoredDate) -> None:
        self._register(asset, date)
        with read_records(self._vault) as records:
            ledger, outcome = ledger_name(records), self._delivery(records, asset, date)
        if outcome:
            event = event_for(outcome, self._layout, ledger, self._instance, "It was already done.")
        else:
            skipped = all(status is Status.SKIPPED for status, _ in date.cells.values())
            facts = {"status": "skipped" if skipped else "kept"}
            event = dg.AssetMaterialization(asset.key, metadata=facts, partition=key)
        self._instance.report_runless_asset_event(event)
        if outcome:
            report_checks(outcome, self._layout, self._vault, self._instance)

    def _delivery(self, records: LedgerRecords, asset: Asset, date: StoredDate) -> Outcome | None:
        cells = records.cells_in_run(date.run_id, date.cells)
        attempts = list(filter(None, map(records.last_attempt, cells)))
        found = outcomes_of(records, self._layout, attempts)
        return next((each for each in found if each.asset is asset and each.delivered), None)

    def _paint_red(self, asset: Asset, key: str | None, date: StoredDate) -> None:
        """Dagster knows red only as what a failed run had planned, so one is recorded for it."""
        self._register(asset, date)
        name = self._layout.job_names[asset.batch]
        if name not in self._failed_runs:
            run = dg.DagsterRun(
                name, status=dg.DagsterRunStatus.FAILURE, tags={OUTSIDE_TAG: "true"}
            )
            self._failed_runs[name] = self._instance.add_run(run)
        run = self._failed_runs[name]
        plan_cell(run, self._instance, (asset.key, key), self._layout.step_name)
        for job, (status, note) in date.cells.items():
            if status in (Status.FAILED, Status.IN_DOUBT):
                who = " ".join(filter(None, (job, date.business_date, date.context)))
                self._instance.report_engine_event(f"{who} {status}: {note}", run)

    def _register(self, asset: Asset, date: StoredDate) -> None:
        asset.partitioning.register(self._instance, filter(None, [date.business_date]))


def _colour(asset: Asset, date: StoredDate) -> Colour:
    # A writer that was added after a date closed does not owe it.
    absent = Status.SKIPPED if date.closed_once else Status.WAITING
    statuses = {date.cells.get(job.name, (absent,))[0] for job in asset.writers}
    if Status.RUNNING in statuses:
        return Colour.RUNNING
    if statuses & {Status.FAILED, Status.IN_DOUBT}:
        return Colour.RED
    return Colour.GREEN if statuses.issubset(_DONE) else Colour.GREY
