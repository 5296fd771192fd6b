"""The `qvault` command: global options, the list of commands, and errors without tracebacks."""

import atexit
import gc
import os
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from vault_console.cli.common import Place, complain, print_json
from vault_engine.common.errors import ProjectError, Refusal, VaultError

_MODULES = (
    "project",
    "run",
    "history",
    "trying",
    "plan",
    "tracing",
    "reports",
    "forecast",
    "batch",
    "job",
    "signals",
    "exchange",
    "dev",
    "serve",
    "agent",
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"qvault {version('query-vault')}")
        raise typer.Exit


def _options(
    context: typer.Context,
    folder: Annotated[
        Path | None,
        typer.Option("-C", metavar="DIR", help="The project's folder.", envvar="QVAULT_PROJECT"),
    ] = None,
    env: Annotated[
        str | None, typer.Option(metavar="NAME", help="The environment.", envvar="QVAULT_ENV")
    ] = None,
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    context.obj = Place(folder or Path(), env)


@cache
def app_of(modules: tuple[str, ...] = _MODULES) -> typer.Typer:
    made = typer.Typer(
        name="qvault",
        callback=_options,
        help="Run hand-written SQL loads in dependency order, by business date.",
        epilog="Exit status: 0 done; 1 a job failed; 2 refused, nothing run; 3 due work still "
        "waits.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for module in modules:
        made.add_typer(import_module(f"vault_console.cli.{module}").app)
    return made


def _app_for(arguments: list[str]) -> typer.Typer:
    """Typer builds every command that it is given, which a run from cron need not wait for."""
    words = list(arguments)
    while words[:1] in (["-C"], ["--env"]):
        del words[:2]
    return app_of(("run",)) if words[:1] == ["run"] else app_of()


def _print_refusal(arguments: list[str] | None, cause: str, fix: str) -> None:
    if "--json" in (sys.argv if arguments is None else arguments):
        print_json({"error": cause, "fix": fix})


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        # A catalog is many objects that live to the end; collecting often only walks them again.
        gc.set_threshold(200_000, 20, 100)
        atexit.register(gc.freeze)
    try:
        _app_for(sys.argv[1:] if arguments is None else arguments)(arguments, prog_name="qvault")
    except ProjectError as error:
        _print_refusal(arguments, str(error), "Mend the project's files.")
        count = len(error.problems)
        complain(f"{error}\n\n{count} problem{'s' * (count != 1)} in the project. Nothing was run.")
        sys.exit(2)
    except (VaultError, OSError) as error:
        refusal = error if isinstance(error, Refusal) else Refusal(str(error))
        _print_refusal(arguments, refusal.cause, refusal.fix)
        complain(str(error))
        sys.exit(2)
    except Exception as error:
        if os.environ.get("QVAULT_DEBUG"):
            raise
        complain(
            f"Query Vault itself failed: {type(error).__name__}: {error}\n"
            "Set QVAULT_DEBUG=1 to see where. Work that had committed is kept."
        )
        sys.exit(1)
