"""The `run` command."""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from vault_console.cli.common import (
    Batches,
    Contexts,
    Date,
    DiscardChanges,
    DryRun,
    First,
    Json,
    Last,
    Place,
    Rebuild,
    complain,
    context_values,
    open_checked,
    open_vault,
    place_of,
)
from vault_engine.common.errors import Refusal
from vault_engine.common.limits import MOST_WORKERS

if TYPE_CHECKING:
    from vault_assets.launch import Run
    from vault_engine.app.vault import Vault
    from vault_engine.planner.selection import Selection
    from vault_engine.runner.cancellation import Cancellation

app = typer.Typer()


@app.command()
def run(
    context: typer.Context,
    jobs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[JOB]...", help="+JOB adds its ancestors, JOB+ its descendants."),
    ] = None,
    group: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this group.")
    ] = None,
    batch: Batches = None,
    stage: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this stage.")
    ] = None,
    date: Date = None,
    first: First = None,
    last: Last = None,
    contexts: Contexts = None,
    run_plan: Annotated[
        str | None, typer.Option(metavar="PLAN", help="Only normal, or out_of_sequence, jobs.")
    ] = None,
    no_catchup: Annotated[
        bool, typer.Option("--no-catchup", help="Only the oldest open date.")
    ] = False,
    rerun: Annotated[bool, typer.Option("--rerun", help="Run finished work again.")] = False,
    stale: Annotated[bool, typer.Option("--stale", help="Restate: rerun stale work.")] = False,
    changed: Annotated[
        bool, typer.Option("--changed", help="Run edited jobs again, and what is built on them.")
    ] = False,
    rebuild: Rebuild = False,
    inexact: Annotated[
        bool, typer.Option("--inexact", help="Go on with a table that has no checkpoint as it is.")
    ] = False,
    discard_changes: DiscardChanges = False,
    restart: Annotated[
        bool, typer.Option("--restart", help="Start failed jobs from the top.")
    ] = False,
    workers: Annotated[
        int | None, typer.Option(min=1, max=MOST_WORKERS, metavar="N", help="Jobs at once.")
    ] = None,
    dry_run: DryRun = False,
    dagster: Annotated[bool, typer.Option("--dagster", help="Run it as a Dagster run.")] = False,
    as_json: Json = False,
) -> None:
    """Catch up everything that is due."""
    from vault_engine.planner.selection import Selection

    if rerun + stale + changed > 1:
        fix = "Give one: --rerun for all the selected work, --stale or --changed for part of it."
        raise Refusal("Those options ask for different work.", fix)
    if rebuild and inexact:
        raise Refusal("--rebuild and --inexact are two ways round one thing.", "Give one of them.")
    selection = Selection(
        jobs=tuple(jobs or ()),
        groups=tuple(group or ()),
        batches=tuple(batch or ()),
        stages=tuple(stage or ()),
        date=date,
        first=first,
        last=last,
        context=context_values(contexts),
        run_plan=run_plan,
        no_catchup=no_catchup,
        rerun=rerun,
        stale=stale,
        changed=changed,
        restart=restart,
        rebuild=rebuild,
        inexact=inexact,
        discard_changes=discard_changes,
    )
    vault, place = (open_checked if dry_run else open_vault)(context), place_of(context)
    if vault.project.is_private:
        complain(f"`{place.environment}` is not in vault.yaml, so this is a private environment.")
    if dry_run:
        from vault_console.cli.summary import print_rehearsal

        if notice := vault.refresh():
            complain(notice)
        print_rehearsal(vault, selection, place, as_json=as_json)
        return
    raise typer.Exit(
        run_and_show(vault, place, selection, workers, dagster=dagster, as_json=as_json)
    )


def run_and_show(
    vault: "Vault",
    place: Place,
    selection: "Selection",
    workers: int | None = None,
    *,
    dagster: bool = False,
    as_json: bool = False,
) -> int:
    """Returns the exit status."""
    from vault_console.cli.progress import progress_display
    from vault_console.cli.summary import print_summary

    with stop_on_signals() as stop, ExitStack() as stack:
        start: Run = partial(vault.run, selection, stop=stop)
        if dagster:
            from vault_assets.launch import dagster_run

            start = stack.enter_context(dagster_run(vault, selection, stop))
        with progress_display(quiet=as_json, live=sys.stdout.isatty()) as listener:
            report = start(workers=workers, listener=listener)
    print_summary(report, place, as_json=as_json)
    return report.exit_status


@contextmanager
def stop_on_signals() -> Iterator["Cancellation"]:
    from vault_engine.runner.cancellation import Cancellation

    stop = Cancellation()

    def handle(number: int, _: object) -> None:
        stop.cancel("the run was cancelled")
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.SIG_DFL)

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if stop.reason:
            complain("Cancelled. Work that had committed is kept.")
