"""Turns an address or a form into the batch, job, batch run or proposal that it names."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

from vault_console.web.visit import Fields
from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.model import Batch, Job
from vault_engine.common.errors import Refusal, suggest
from vault_engine.common.refusals import NotFound
from vault_engine.planner.proposals import Proposal
from vault_engine.planner.selection import Selection
from vault_engine.reports.console.batch_runs import BatchRunRow, BatchRuns

PAGE_SIZE = 100
MODES = ("run", "rerun", "stale", "changed", "restart", "undo", "reverse")
WAYS = ("rebuild", "inexact", "discard_changes")

Thing = TypeVar("Thing")


class Page(NamedTuple, Generic[Thing]):
    items: Sequence[Thing]
    number: int
    last: int
    total: int


def page_of(things: Sequence[Thing], fields: Fields) -> Page[Thing]:
    last = max(-(-len(things) // PAGE_SIZE), 1)
    number = min(fields.number("page") or 1, last)
    return Page(things[(number - 1) * PAGE_SIZE : number * PAGE_SIZE], number, last, len(things))


def batch_named(catalog: Catalog, name: str) -> Batch:
    try:
        return catalog.batch(name)
    except Refusal as refusal:
        raise NotFound(refusal.cause, refusal.fix) from refusal


def job_named(catalog: Catalog, name: str) -> Job:
    try:
        return catalog.find_job(name)
    except Refusal as refusal:
        raise NotFound(refusal.cause, refusal.fix) from refusal


def run_named(runs: BatchRuns, batch: Batch, fields: Fields) -> BatchRunRow:
    """With no date, the batch's latest; with no context, the first."""
    date, context, event = fields.typed("date"), fields.text("context"), fields.number("event")
    if event is not None:
        found = [run for run in [runs.numbered(event)] if run and run.batch == batch.name]
    elif date and batch.calendar:
        found = runs.on_date(batch, date) or runs.on_date(batch, batch.calendar.period(date).key)
    else:
        found = runs.latest(batch, 1)
    for run in found:
        if context in ("", run.context):
            return run
    wanted = " ".join(filter(None, (date, context)))
    raise NotFound(
        f"`{batch.name}` has not been initialised{f' for {wanted:.80}' if wanted else ''}.",
        "Its dates are under Batches.",
    )


def context_of(fields: Fields) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in fields.text("context").split(",") if pair]
    return {column: value for column, _, value in pairs}


def mode_of(fields: Fields) -> str:
    mode = fields.text("mode") or "run"
    if mode not in MODES:
        raise Refusal(f"There is no mode `{mode:.40}`.", suggest(mode[:40], MODES))
    return mode


def proposal_of(fields: Fields) -> Proposal:
    def one(name: str) -> tuple[str, ...]:
        return tuple(filter(None, [fields.typed(name)]))

    mode, previewed = mode_of(fields), fields.text("previewed")
    rebuild, inexact, discard = (bool(fields.text(name)) for name in WAYS)
    if mode == "reverse":
        return Proposal(Selection(discard_changes=discard), "last", previewed)
    selection = Selection(
        jobs=one("job"),
        date=fields.typed("date"),
        context=context_of(fields),
        rebuild=rebuild,
        discard_changes=discard,
    )
    if mode == "undo":
        if selection.date is None:
            raise Refusal("Say from which date to undo.")
        return Proposal(selection, "date", previewed)
    if rebuild and inexact:
        raise Refusal("A rebuild and an inexact run are two ways round one thing.", "Choose one.")
    selection = replace(
        selection,
        batches=one("batch"),
        stages=one("stage"),
        first=fields.typed("first"),
        last=fields.typed("last"),
        rerun=mode == "rerun",
        stale=mode == "stale",
        changed=mode == "changed",
        restart=mode == "restart",
        inexact=inexact,
    )
    return Proposal(selection, previewed=previewed)


def fields_of(proposal: Proposal) -> dict[str, str]:
    """The form that asks for it. Empty if none can, as for some requests over the API."""
    asked = proposal.selection
    modes = (name for name in ("rerun", "stale", "changed", "restart") if getattr(asked, name))
    given = {
        "mode": {"date": "undo", "last": "reverse"}.get(proposal.undo) or next(modes, "run"),
        "job": "".join(asked.jobs),
        "batch": "".join(asked.batches),
        "stage": "".join(asked.stages),
        "date": asked.date,
        "first": asked.first,
        "last": asked.last,
        "context": ",".join(map("=".join, asked.context.items())),
        **{name: "on" for name in WAYS if getattr(asked, name)},
    }
    found = {name: value for name, value in given.items() if value}
    fits = not (asked.rebuild and asked.inexact) and proposal_of(Fields(found)).selection == asked
    return found if fits else {}
