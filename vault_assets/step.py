"""The one Dagster step: runs the engine, and reports each table as it is delivered."""

import time
from collections.abc import Iterator, Sequence

import dagster as dg

from vault_assets.asking import Request, read_request
from vault_assets.checks import check_evaluations
from vault_assets.deliveries import (
    DATA_VERSION,
    DELIVERED,
    Outcome,
    event_for,
    ledger_name,
    outcomes_of,
)
from vault_assets.layout import Asset, Layout
from vault_assets.partitions import Place
from vault_engine.app.orchestration import Opener, read_records
from vault_engine.common.secrets import redact
from vault_engine.planner.state import Attempt, Status
from vault_engine.runner.events import JobEnded, JobPutBack, Notice
from vault_resources.dagster_internals import Cell, mark_unfinished, plan_cell, unplan_cell
from vault_resources.engine import Engine
from vault_resources.progress import Printed, Progress, Started, explain_error
from vault_sensors.tags import STALLED_TAG

SLOW_JOB_SECONDS = 1.0
REASONS_SHOWN = 10

AssetEvent = (
    dg.AssetMaterialization
    | dg.AssetObservation
    | dg.AssetCheckEvaluation
    | dg.MaterializeResult[None]
)


class Step:
    def __init__(self, context: dg.AssetExecutionContext, engine: Engine, layout: Layout) -> None:
        self._context = context
        self._instance = context.instance
        self._engine = engine
        self._vault = engine.vault
        self._known_layout = layout
        self._planned: set[Cell] = set()
        self._delivered: set[Cell] = set()
        self._failed: set[Cell] = set()
        self._reported: set[tuple[dg.AssetKey, int]] = set()
        self._latest: dict[dg.AssetKey, dg.AssetMaterialization] = {}
        self._started: dict[int, tuple[Started, float]] = {}
        self._looked_at = time.monotonic()

    @property
    def _layout(self) -> Layout:
        """The project may have changed since Dagster loaded it, or as the run began."""
        if self._known_layout.catalog is not self._vault.catalog:
            prefix = self._known_layout.prefix
            self._known_layout = Layout(self._vault.catalog, self._vault.clock(), prefix)
        return self._known_layout

    def run(self, opener: Opener) -> Iterator[AssetEvent]:
        # Verdicts are reported for each partition as events, and never as the step's outputs.
        self._context.log.addFilter(lambda record: "expected outputs" not in record.getMessage())
        try:
            yield from self._run(opener)
        except BaseException:
            begun = {key for key, _ in self._delivered}
            for key in begun & {key for key, _ in self._planned}:
                mark_unfinished(self._context.run, self._instance, key)
            raise

    def _run(self, opener: Opener) -> Iterator[AssetEvent]:
        request, stalled = Request([], set()), None
        try:
            request = read_request(self._context, self._layout, self._engine.given, self._is_done)
            self._planned |= request.planned
            for selection in request.selections:
                for events in self._engine.run(selection, opener):
                    yield from self._follow(events)
                report = self._engine.reports[-1]
                # A writer that settles without running leaves no attempt to announce its table.
                yield from self._report([a for a in report.attempts if self._is_unreported(a)])
                if report.cancelled:
                    self._end_as_cancelled()
                stalled = stalled or report.error
        except Exception as error:
            stalled = explain_error(error)
        if not stalled:
            yield from self._report_kept(request)
        self._conclude(request, stalled)
        yield from self._outputs_for_others()

    def _outputs_for_others(self) -> Iterator[dg.MaterializeResult[None]]:
        """A team's own step in the same run starts only on an output, which events are not."""
        layer, ours = self._context.job_def.asset_layer, self._context.selected_asset_keys
        others = layer.executable_asset_keys - ours
        unfinished = {key for key, _ in self._planned}
        for key in (self._latest.keys() & ours) - unfinished if others else ():
            if not others.isdisjoint(layer.get(key).child_keys):
                event = self._latest[key]
                version = dg.DataVersion((event.tags or {})[DATA_VERSION])
                yield dg.MaterializeResult(
                    asset_key=key, metadata=event.metadata, data_version=version
                )

    def _follow(self, events: list[Progress]) -> Iterator[AssetEvent]:
        ended, output, now = [], [], time.monotonic()
        for event in events:
            if isinstance(event, Notice):
                self._context.log.info(event.text)
            elif isinstance(event, Printed):
                output.append(event.line)
            elif isinstance(event, Started):
                self._started[event.attempt] = (event, now)
            elif isinstance(event, JobPutBack):
                self._started.pop(event.attempt.id, None)
            elif isinstance(event, JobEnded):
                self._started.pop(event.attempt.id, None)
                ended.append(event.attempt)
        if output:
            self._context.log.info("\n".join(output))
        yield from self._report(ended)
        if now - self._looked_at >= SLOW_JOB_SECONDS:
            self._looked_at = now
            self._show_slow_jobs(now)
            self._heed_cancellation()

    def _report(self, attempts: Sequence[Attempt]) -> Iterator[AssetEvent]:
        if not attempts:
            return
        with read_records(self._vault) as records:
            ledger = ledger_name(records)
            outcomes = list(outcomes_of(records, self._layout, attempts))
        for outcome in outcomes:
            self._note(outcome)
            yield from self._events(outcome, ledger)

    def _events(self, outcome: Outcome, ledger: str, kept: str = "") -> Iterator[AssetEvent]:
        event = event_for(outcome, self._layout, ledger, self._instance, kept)
        if isinstance(event, dg.AssetMaterialization):
            self._latest[event.asset_key] = event
        yield event
        yield from check_evaluations(outcome, self._layout, self._vault, self._instance)

    def _note(self, outcome: Outcome) -> None:
        cell, last = outcome.cell, outcome.last
        self._reported.add((cell[0], last.id))
        if last.business_date:
            outcome.asset.partitioning.register(self._instance, [last.business_date])
        if outcome.delivered:
            self._delivered.add(cell)
            self._planned.discard(cell)
            self._failed.discard(cell)
        elif last.status is not Status.MISSED:
            self._failed.add(cell)
            self._plan(cell)
            self._context.log.error(_failure(last))

    def _is_unreported(self, attempt: Attempt) -> bool:
        assets = self._layout.assets_of.get(attempt.job, ())
        return any((asset.key, attempt.id) not in self._reported for asset in assets)

    def _plan(self, cell: Cell) -> None:
        if cell not in self._planned:
            self._planned.add(cell)
            plan_cell(self._context.run, self._instance, cell, self._known_layout.step_name)

    def _show_slow_jobs(self, now: float) -> None:
        """Only those that take a while are shown as running, since every event costs time."""
        for attempt, (work, since) in list(self._started.items()):
            if now - since >= SLOW_JOB_SECONDS:
                del self._started[attempt]
                self._context.log.info(f"{work.batch_run.describe(work.job)} is running.")
                for asset in self._layout.assets_of.get(work.job, ()):
                    key = asset.partitioning.key(
                        work.batch_run.business_date, work.batch_run.context
                    )
                    self._plan((asset.key, key))

    def _heed_cancellation(self) -> None:
        """Terminate cannot signal a run that a command started; it can only mark it."""
        run = self._instance.get_run_by_id(self._context.run.run_id)
        if run and (run.is_finished or run.status is dg.DagsterRunStatus.CANCELING):
            self._engine.terminate()

    def _end_as_cancelled(self) -> None:
        run = self._instance.get_run_by_id(self._context.run.run_id)
        if run and run.status is dg.DagsterRunStatus.STARTED:
            self._instance.report_run_canceling(run, "The run was cancelled.")
        raise dg.DagsterExecutionInterruptedError

    def _report_kept(self, request: Request) -> Iterator[AssetEvent]:
        """A backfill counts a cell that it hears nothing about as failed, even one that is done."""
        refused = {key: why for r in self._engine.reports for key, why in r.refused.items()}
        for asset, place in request.named:
            cell = (asset.key, asset.partitioning.key(*place))
            if cell in self._delivered or cell in self._failed:
                continue
            ledger, outcome = self._standing(asset, place)
            if outcome and outcome.delivered:
                reasons = (refused.get((a.job, a.run_id)) for a in outcome.attempts)
                why = next(filter(None, reasons), "It was already done.")
                self._planned.discard(cell)
                yield from self._events(outcome, ledger, kept=why)
            elif outcome and outcome.last.status is not Status.MISSED:
                self._failed.add(cell)

    def _standing(self, asset: Asset, place: Place) -> tuple[str, Outcome | None]:
        """How the ledger has a cell, unless it is waiting."""
        writers = [] if self._is_event(asset) else [job.name for job in asset.writers]
        with read_records(self._vault) as records:
            cells = records.cells_on_date(asset.batch, *place, writers)
            settled = [c for c in cells if c.status not in (Status.WAITING, Status.RUNNING)]
            attempts = list(filter(None, map(records.last_attempt, settled)))
            found = (o for o in outcomes_of(records, self._layout, attempts) if o.asset is asset)
            return ledger_name(records), next(found, None)

    def _is_done(self, asset: Asset) -> bool:
        outcome = self._standing(asset, (None, ""))[1]
        return bool(outcome and outcome.delivered)

    def _is_event(self, asset: Asset) -> bool:
        return bool(self._layout.catalog.batches[asset.batch].event)

    def _conclude(self, request: Request, stalled: str | None) -> None:
        reports = self._engine.reports
        waits = [f"{e.reason} {e.fix}".strip() for r in reports for e in r.unfinished]
        waits += dict.fromkeys(why for r in reports for why in r.refused.values())
        faults = [stalled] if stalled else [_failure(a) for r in reports for a in r.failures]
        if any(selection.attended for selection in request.selections) and not faults:
            faults = [f"{e.reason} {e.fix}" for r in reports for e in r.unfinished if e.failed]
        ran = sum(attempt.status in DELIVERED for r in reports for attempt in r.attempts)
        if request.named and not (ran or faults) and (self._planned or not request.finishes):
            faults = ["Nothing that was asked for may run.", *(waits or self._idle(request))]
        self._context.log.info(_some([f"Jobs done: {ran:,}.", *waits]))
        if stalled:
            self._instance.add_run_tags(self._context.run.run_id, {STALLED_TAG: "true"})
        if faults:
            for cell in self._planned - self._failed:
                unplan_cell(self._instance, cell)
            raise dg.Failure(_some(faults), allow_retries=False)

    def _idle(self, request: Request) -> list[str]:
        if any(self._is_event(asset) for asset, _ in request.named):
            return ["An event's jobs run once for each event. Send one: qvault event send NAME"]
        job = request.named[0][0].writers[0].name
        return [f"It is switched off, or not due. To see which: qvault why {job}"]


def _failure(attempt: Attempt) -> str:
    who = " ".join(filter(None, (attempt.job, attempt.business_date, attempt.context)))
    return f"{who} {attempt.status}: {attempt.note}"


def _some(lines: list[str]) -> str:
    more = [f"... and {len(lines) - REASONS_SHOWN:,} more."] * (len(lines) > REASONS_SHOWN)
    return redact("\n".join([*lines[:REASONS_SHOWN], *more]))
