"""The buttons that act on batches, jobs and areas. Each commits with its line in the audit log."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from starlette.responses import Response

from vault_console.web import choices
from vault_console.web.rendering import counted
from vault_console.web.visit import Visit
from vault_engine.app.access import audited_steering
from vault_engine.app.signals import cancel_request
from vault_engine.app.steering import Steering
from vault_engine.common.errors import Refusal
from vault_engine.common.refusals import Conflict
from vault_engine.planner.batch_actions import Dates, Initialised
from vault_engine.planner.state import BatchStatus


@contextmanager
def _steering(visit: Visit, action: str, subject: str, /, **details: Any) -> Iterator[Steering]:
    given = {name: value for name, value in details.items() if value}
    yield audited_steering(visit.vault, visit.who.name, action, subject, **given)
    visit.lookout.catch_up(visit.vault)


def cancel(visit: Visit) -> Response:
    cancel_request(visit.vault, visit.who, number := visit.fields.number("id") or 0)
    return visit.done(f"Request {number} is cancelled.")


def initialise(visit: Visit) -> Response:
    fields, name = visit.fields, visit.fields.text("batch")
    first, last = fields.typed("first"), fields.typed("last")
    dates = Dates(
        fields.typed("date"),
        first,
        last,
        fields.number("increment"),
        fields.typed("interval"),
        choices.context_of(fields),
    )

    def approve(done: Initialised) -> None:
        if done.again and not fields.text("again"):
            raise Conflict(
                f"{done.again[0].label} has been initialised before.",
                "Doing it again aborts it if it is open, and reruns its finished work. "
                "If you mean that, tick the box.",
            )

    with _steering(visit, "batch.init", name, **vars(dates)) as steering:
        done = steering.initialise(name, dates, approve)
    opened = sorted({run.business_date or "" for run in (*done.new, *done.again)})
    if not opened:
        return visit.done("No date is left to open.")
    span = (
        f"{counted(len(opened), 'date')}, {opened[0]} to {opened[-1]}" if opened[1:] else opened[0]
    )
    cautions = "".join(f" Caution: {caution}" for caution in sorted(done.cautions))
    return visit.done((f"Opened {span}." if span else "Made a request.") + cautions)


def stop(visit: Visit) -> Response:
    fields, status = visit.fields, visit.fields.text("as").upper()
    if status not in (BatchStatus.FAILED, BatchStatus.ABORTED):
        raise Refusal("Stop it as failed, which can be resumed, or as aborted.")
    name, date, stage = fields.text("batch"), fields.typed("date"), fields.text("stage") or None
    context = choices.context_of(fields)
    details = {"date": date, "context": context, "stage": stage, "status": status}
    with _steering(visit, "batch.stop", name, **details) as steering:
        runs = steering.stop(name, date, BatchStatus(status), stage, context)
    what = runs[0].describe(f"The stage {stage}" if stage else name)
    return visit.done(f"{what} is stopped as {status.lower()}.")


def switch(visit: Visit) -> Response:
    fields = visit.fields
    job, number = visit.vault.catalog.find_job(fields.text("job")), fields.number("statement")
    word = visit.fields.one_of("switch", "on", "off")
    seen = [s.fingerprint for s in job.statements if s.number == number]
    if fields.text("fingerprint") not in ("", *seen):
        raise Conflict(
            f"Statement {number} has been edited since it was shown.", "Look at it again."
        )
    with _steering(visit, f"job.{word}", job.name, statement=number) as steering:
        steering.switch(job, number, on=word == "on")
    what = job.name if number is None else f"Statement {number} of {job.name}"
    return visit.done(f"{what} is switched {word}.")


def skip(visit: Visit) -> Response:
    job = visit.vault.catalog.find_job(visit.fields.text("job"))
    date, context = visit.fields.typed("date"), choices.context_of(visit.fields)
    keeps = visit.fields.text("rows") == "keep"
    details = {"rows": "keep"} if keeps else {}
    with _steering(visit, "job.skip", job.name, date=date, context=context, **details) as steering:
        skipped = steering.skip(job, date, context, keep_rows=keeps)
    notice = f"{skipped.runs[0].describe(job.name)} is missed, and so is whatever needs it."
    if skipped.half_done:
        fate = "stays in its tables" if keeps else "is taken out by the next run, before any job"
        notice += f" What it committed before it failed {fate}."
    return visit.done(notice)


def resolve(visit: Visit) -> Response:
    job = visit.vault.catalog.find_job(visit.fields.text("job"))
    date, context = visit.fields.typed("date"), choices.context_of(visit.fields)
    way = visit.fields.one_of("way", "done", "redo")
    with _steering(visit, "job.resolve", job.name, date=date, context=context, way=way) as steering:
        found = steering.resolve(job, date, context, done=way == "done")
    outcome = "is recorded as done" if way == "done" else "will run from the top"
    return visit.done(f"{found.describe(job.name)} {outcome}.")


def prioritize(visit: Visit) -> Response:
    job = visit.vault.catalog.find_job(visit.fields.text("job"))
    with _steering(visit, "job.prioritize", job.name) as steering:
        steering.prioritize([job])
    return visit.done(f"The path to {job.name} goes first until it has caught up.")


def pause(visit: Visit) -> Response:
    area, verb = visit.fields.text("area"), visit.fields.one_of("verb", "pause", "resume")
    with _steering(visit, f"area.{verb}", area) as steering:
        steering.pause(area, paused=verb == "pause")
    return visit.done(f"The area {area} is {verb}d.")
