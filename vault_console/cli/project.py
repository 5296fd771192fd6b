"""Commands that create, check and reset a project."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from vault_console.cli.common import (
    Json,
    Place,
    Yes,
    complain,
    counted,
    open_vault,
    place_of,
    print_json,
    say,
)
from vault_engine.common.errors import Refusal

app = typer.Typer()


@app.command()
def init(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    job_table: Annotated[
        str | None,
        typer.Option(
            "--job-table",
            "--vault-table",
            metavar="NAME",
            help="Also create this table, to keep jobs as rows.",
        ),
    ] = None,
) -> None:
    """Write a starter project. In one that exists, create its job table."""
    from vault_engine.app.templates import write_template
    from vault_engine.catalog.project import SETTINGS_FILE, read_project

    place = place_of(context)
    target = place.folder / folder
    exists = (target / SETTINGS_FILE).is_file()
    if exists and not job_table:
        settings = read_project(target, place.environment).settings.vault
        job_table = settings.table if settings else None
    if job_table and not exists:
        _check_table_name(job_table)
    if not (job_table and (exists or (target / "jobs").is_dir())):
        for file in write_template("starter", target):
            say(f"wrote {target / file}")
    if job_table:
        _create_job_table(target, place.environment, job_table, edit_settings=not exists)
    say(Place(target, place.environment).runnable("\nNext: qvault run"))


def _check_table_name(text: str) -> None:
    from vault_engine.sql.dialects import DEFAULT_DIALECT
    from vault_engine.sql.names import stored_parts

    try:
        stored_parts(text, DEFAULT_DIALECT)
    except ValueError as error:
        raise Refusal(str(error)) from error


def _create_job_table(
    folder: Path, environment: str | None, text: str, *, edit_settings: bool
) -> None:
    from vault_engine.app.job_tables import create_table
    from vault_engine.catalog.project import SETTINGS_FILE, read_project

    setting = f"vault: {{table: {json.dumps(text, ensure_ascii=False)}}}"
    if edit_settings:
        with (folder / SETTINGS_FILE).open("a", encoding="utf-8") as file:
            file.write(f"\n# Jobs kept as rows, one for each statement.\n{setting}\n")
    table, made, in_use = create_table(read_project(folder, environment), text, complain)
    say(f"created the table {table}" if made else f"The table {table} exists, and is unchanged.")
    if not in_use:
        say(f"To run its rows, put `{setting}` in {SETTINGS_FILE}.")


@app.command()
def validate(
    context: typer.Context,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    as_json: Json = False,
) -> None:
    """Report every problem, each with its file, line and fix."""
    from vault_engine.app.definitions import load_catalog, refresh
    from vault_engine.catalog.project import read_project
    from vault_engine.catalog.wait_rules import wait_warnings
    from vault_engine.catalog.warnings import project_warnings
    from vault_engine.common.errors import ProjectError

    place = place_of(context)
    project = read_project(place.folder, place.environment)
    if notice := refresh(project):
        complain(notice)
    catalog = load_catalog(project)
    warnings = project_warnings(catalog, notice)
    problems = [*catalog.problems, *(warnings if strict else ())]
    if as_json:
        print_json(
            {
                "valid": not problems,
                "problems": [asdict(problem) for problem in problems],
                "warnings": [asdict(warning) for warning in warnings],
                "untracked": catalog.untracked,
            }
        )
        raise typer.Exit(2 if problems else 0)
    if problems:
        raise ProjectError(problems)
    tables = len(catalog.graph.writers)
    say(f"The project is valid: {counted(len(catalog.jobs), 'job')}, {counted(tables, 'table')}.")
    for warning in sorted(set(wait_warnings(catalog))):
        complain(f"Warning: {warning}")
    if catalog.untracked:
        say("\nNo job writes these, so they are assumed to be there:")
    for table in catalog.untracked:
        say(f"  {table}, read by {', '.join(catalog.graph.readers[table])}")


@app.command()
def reset(
    context: typer.Context,
    yes: Yes = False,
) -> None:
    """Forget an environment's ledger. No data is touched."""
    from vault_engine.app.reset import reset as forget
    from vault_engine.common.errors import ProjectError

    vault = open_vault(context)
    if vault.project.problems:
        raise ProjectError(vault.project.problems)
    if not yes:
        say(
            f"This forgets every run, flag, switch, client, topic and message in "
            f"`{vault.project.environment}`.\n"
            "The tables stay as they are, so a job that adds rows will add them again.\n"
            "After restoring or losing the ledger or the warehouse, use `qvault recover` instead."
        )
        typer.echo("Go on? [y/N] ", nl=False)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise Refusal("Nothing was changed.", "To reset without being asked, add --yes.")
    forget(vault)
    say("The state is forgotten. The next run starts from the first business date.")


@app.command()
def recover(context: typer.Context) -> None:
    """Make the ledger follow a restored warehouse. The work that it lacks is owed again."""
    from vault_engine.app import agreement
    from vault_engine.reports.status import batch_status

    vault = open_vault(context)
    agreement.recover(vault, lambda event: say(getattr(event, "text", "")))
    rows = batch_status(vault.planning).rows
    owed = [row for row in rows if {"WAITING", "FAILED"} & set(row["jobs"].values())]
    dates = sorted({row["business_date"] for row in owed if row["business_date"]})
    span = f" from {dates[0]} on" if dates else ""
    say("The ledger and the warehouse agree." + f" Work is owed{span}." * bool(owed))
    say(place_of(context).runnable("Next: qvault run" if owed else "Next: qvault status"))
