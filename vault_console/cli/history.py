"""The `undo` and `history` commands."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vault_console.cli.common import (
    Contexts,
    DiscardChanges,
    DryRun,
    Json,
    Place,
    Rebuild,
    Yes,
    context_values,
    open_checked,
    place_of,
    print_json,
    print_table,
    say,
)
from vault_engine.common.errors import Refusal

if TYPE_CHECKING:
    from vault_engine.app.going_back import GoingBack
    from vault_engine.planner.news import ReplayOutline
    from vault_engine.runner.report import RunReport

app = typer.Typer()


@app.command()
def undo(
    context: typer.Context,
    jobs: Annotated[
        list[str] | None, typer.Argument(metavar="[JOB]...", help="By default, all.")
    ] = None,
    date: Annotated[
        str | None, typer.Option(metavar="D", help="The first business date to take out.")
    ] = None,
    contexts: Contexts = None,
    last: Annotated[bool, typer.Option("--last", help="Reverse the last replay or undo.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    rebuild: Rebuild = False,
    discard_changes: DiscardChanges = False,
    as_json: Json = False,
) -> None:
    """Put tables, and what is built on them, back to before a date."""
    from vault_engine.app.going_back import GoingBack, reversing, undoing

    if last == bool(date) or (last and (jobs or contexts)):
        raise Refusal("Say what to undo.", "Give --date D, with any jobs; or --last on its own.")
    action = undoing(jobs or (), date, context_values(contexts)) if date else reversing()
    command = GoingBack(open_checked(context), action, discard_changes, rebuild)
    outlines = command.preview()
    if dry_run or (date and not yes):
        _show(outlines, as_json=as_json and dry_run, quiet=as_json)
    if dry_run:
        if not as_json:
            say("Nothing was changed.")
        return
    if date and not yes:
        _confirm(as_json=as_json)
    report = go_back(command, as_json=as_json, told=bool(date) and not yes)
    if as_json:
        print_json({**report.as_json(), **_as_json(outlines)})
    elif report.exit_status == 0:
        done = "Undone. That work is owed again, and waits for you." if date else "Reversed."
        then = "To do it again: qvault run" if date else "To see how things stand: qvault status"
        say(place_of(context).runnable(f"{done}\n{then}\nTo take this back: qvault undo --last"))
    else:
        explain_failure(report, place_of(context))
    raise typer.Exit(report.exit_status)


def go_back(command: "GoingBack", *, as_json: bool = False, told: bool = False) -> "RunReport":
    """`told`: the person has just seen what it will touch."""
    from vault_console.cli.progress import progress_display
    from vault_console.cli.run import stop_on_signals
    from vault_engine.planner.wording.news import word_news
    from vault_engine.runner.events import Notice

    seen = [Notice(word_news(outline)) for outline in command.preview()] if told else []
    with (
        stop_on_signals() as stop,
        progress_display(quiet=as_json, live=sys.stdout.isatty()) as show,
    ):
        return command.carry_out(lambda event: None if event in seen else show(event), stop)


def explain_failure(report: "RunReport", place: Place) -> None:
    from vault_console.cli.summary import print_summary

    print_summary(report, place, as_json=False)


@app.command()
def history(
    context: typer.Context,
    table: Annotated[str | None, typer.Argument(help="Only this table, or this job's.")] = None,
    as_json: Json = False,
) -> None:
    """List the checkpoints: what each table held before each date."""
    from rich.filesize import decimal

    from vault_engine.reports.history import checkpoints, tables_named

    vault = open_checked(context)
    catalog = vault.catalog
    rows = checkpoints(vault.ledger, tables_named(catalog, table) if table else None)
    if as_json:
        print_json(rows)
    elif rows:
        lines = (
            [
                row["table"],
                " ".join([row["business_date"] or "-", *map("=".join, row["context"].items())]),
                row["job"],
                f"{row['rows']:,}",
                decimal(row["bytes"]),
                "changed outside since" * row["changed_outside"],
            ]
            for row in rows
        )
        print_table(["table", "before", "job", "rows", "adds", ""], lines, ["rows", "adds"])
    else:
        say("No checkpoint is kept. Only carried tables have them, unless a job sets `history`.")


def _show(outlines: list["ReplayOutline"], *, as_json: bool, quiet: bool) -> None:
    from vault_engine.planner.wording.news import word_news

    if as_json:
        print_json(_as_json(outlines))
    for outline in () if quiet else outlines:
        say(word_news(outline))


def _as_json(outlines: list["ReplayOutline"]) -> dict[str, Any]:
    return {
        "undone": [cell._asdict() for outline in outlines for cell in outline.cells],
        "tables": sorted({table for outline in outlines for table in outline.tables}),
    }


def _confirm(*, as_json: bool) -> None:
    if not as_json:
        typer.echo("Go on? [y/N] ", nl=False)
    if as_json or sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Refusal("Nothing was changed.", "To undo without being asked, add --yes.")
