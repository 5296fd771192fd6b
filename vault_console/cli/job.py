"""Commands that act on a job or an area."""

from typing import Annotated

import typer

from vault_console.cli.common import (
    Contexts,
    Date,
    DiscardChanges,
    JobName,
    context_values,
    open_checked,
    place_of,
    say,
)
from vault_engine.common.errors import Refusal

app = typer.Typer()
jobs = typer.Typer(help="Switch, skip, resolve or prioritise a job.", no_args_is_help=True)
areas = typer.Typer(help="Pause or resume an area's jobs.", no_args_is_help=True)
app.add_typer(jobs, name="job")
app.add_typer(areas, name="area")

StatementNumber = Annotated[
    int | None, typer.Option(metavar="N", help="Only this statement, counted from 1.")
]


@jobs.command()
def on(context: typer.Context, job: JobName, statement: StatementNumber = None) -> None:
    """Switch a job, or one of its statements, on."""
    _switch(context, job, statement, on=True)


@jobs.command()
def off(context: typer.Context, job: JobName, statement: StatementNumber = None) -> None:
    """Switch a job, or one of its statements, off."""
    _switch(context, job, statement, on=False)


def _switch(context: typer.Context, text: str, statement: int | None, *, on: bool) -> None:
    vault = open_checked(context)
    job = vault.catalog.find_job(text)
    failed = vault.steering.switch(job, statement, on=on)
    what = job.name if statement is None else f"Statement {statement} of {job.name}"
    say(f"{what} is switched {'on' if on else 'off'}.")
    for run in failed if statement is None and not on else ():
        say(
            f"Caution: {run.describe(job.name)} failed part of the way. The next run takes out "
            "its rows if it can, and its readers go on without it."
        )


@jobs.command()
def skip(
    context: typer.Context,
    job: JobName,
    date: Date = None,
    contexts: Contexts = None,
    keep_rows: Annotated[
        bool, typer.Option("--keep-rows", help="Leave what it committed before it failed.")
    ] = False,
    discard_changes: DiscardChanges = False,
) -> None:
    """Let a date close without a job, and undo what it had committed."""
    from vault_console.cli.history import explain_failure, go_back
    from vault_engine.app.going_back import GoingBack, Skipping

    vault, columns = open_checked(context), context_values(contexts)
    found, report = vault.catalog.find_job(job), None
    command = GoingBack(vault, skipping := Skipping(found, date, columns), discard_changes)
    if keep_rows or not command.preview():
        skipped = vault.steering.skip(found, date, columns, keep_rows=keep_rows)
    else:
        report, skipped = go_back(command), skipping.skipped
    for run in skipped.runs:
        say(f"{run.describe(found.name)} is MISSED, and so is whatever needs it.")
    if report and report.exit_status:
        explain_failure(report, place_of(context))
        raise typer.Exit(report.exit_status)
    if report or (keep_rows and skipped.half_done):
        fate = "is undone" if report else "stays in its tables"
        say(f"What it committed before it failed {fate}.")
    say(place_of(context).runnable("Next: qvault run"))


@jobs.command()
def resolve(
    context: typer.Context,
    job: JobName,
    done: Annotated[
        bool, typer.Option("--done", help="Its tables are right: release what waits for it.")
    ] = False,
    redo: Annotated[
        bool, typer.Option("--redo", help="Its work is undone: run it from the top.")
    ] = False,
    date: Date = None,
    contexts: Contexts = None,
) -> None:
    """Settle a job that is in doubt, or record a repair made by hand."""
    if done == redo:
        raise Refusal("Give one of --done and --redo.")
    vault = open_checked(context)
    found = vault.catalog.find_job(job)
    run = vault.steering.resolve(found, date, context_values(contexts), done=done)
    say(f"{run.describe(found.name)} {'is recorded as done' if done else 'will run from the top'}.")
    if done and found.settings.publishes_after_checks:
        say("Rows that its checks held back were not written. Its readers go on without them.")
    say(place_of(context).runnable("Next: qvault run"))


@jobs.command()
def prioritize(context: typer.Context, job: JobName) -> None:
    """Start a job, and all that leads to it, before other work; also in a run that is going."""
    vault = open_checked(context)
    found = vault.catalog.find_jobs(job)
    vault.steering.prioritize(found)
    say(f"The path to {', '.join(each.name for each in found)} goes first until it has caught up.")


@areas.command()
def pause(context: typer.Context, area: str) -> None:
    """Start no more of an area's jobs. Those that are running finish."""
    _pause(context, area, paused=True)


@areas.command()
def resume(context: typer.Context, area: str) -> None:
    """Let an area's jobs start again."""
    _pause(context, area, paused=False)


def _pause(context: typer.Context, area: str, *, paused: bool) -> None:
    open_checked(context).steering.pause(area, paused=paused)
    say(f"The area {area} is {'paused' if paused else 'resumed'}.")
