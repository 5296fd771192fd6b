"""Commands that start Dagster."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer

from vault_console.cli.common import Place, complain, open_vault, place_of, say
from vault_engine.common.errors import Refusal

if TYPE_CHECKING:
    import psutil

LOOPBACK = "127.0.0.1"
PARTING_SECONDS = 30
DEMO_MARK = Path("landing", "airlines.csv")
NEXT_STEPS = """
The tables are in {warehouse}. Try:
  qvault dev               # the graph in Dagster, and the console
  qvault serve --edit      # the console alone, where you can edit batches too
  qvault plan              # the jobs and their critical path
  qvault log fact.flights  # every statement, with its row counts"""

app = typer.Typer()


@app.command()
def demo(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("flights-demo"),
) -> None:
    """Write the flights project, and catch up its 14 dates through Dagster."""
    from vault_console.cli.run import run_and_show
    from vault_engine.app.templates import write_template
    from vault_engine.app.vault import Vault
    from vault_engine.catalog.project import is_project
    from vault_engine.planner.selection import Selection

    given = place_of(context)
    place = Place(given.folder / folder, given.environment)
    if not is_project(place.folder):
        write_template("flights", place.folder)
        say(f"Wrote the flights project to {place.folder}.")
    elif not (place.folder / DEMO_MARK).exists():
        raise Refusal(f"{place.folder} holds another project.", "Choose a new folder.")
    with Vault(place.folder, place.environment) as vault:
        status = run_and_show(vault, place, Selection(), dagster=True)
        file = vault.project.settings.warehouse.file(place.folder)
    if status == 0:
        say(place.runnable(NEXT_STEPS.format(warehouse=file)))
    raise typer.Exit(status)


@app.command()
def dev(
    context: typer.Context,
    port: Annotated[int, typer.Option(min=1, max=65535, help="Dagster's port.")] = 3000,
    console_port: Annotated[
        int, typer.Option(min=1, max=65535, help="The port of the console and the API.")
    ] = 8400,
    run: Annotated[
        bool, typer.Option("--run", help="Start work with the resident worker, not with sensors.")
    ] = False,
) -> None:
    """Start Dagster and the console together. Ctrl-C ends both."""
    from vault_assets.home import prepare_home

    vault = open_vault(context)
    if caution := vault.refresh():
        complain(caution)
    project = vault.catalog.project
    if port == console_port:
        raise Refusal("Dagster and the console cannot share a port.", "Change one of them.")
    _check_free(port, "--port")
    _check_free(console_port, "--console-port")
    home, folder = prepare_home(project), project.state_dir / "dev"
    dagster_url = f"http://{LOOPBACK}:{port}"
    variables = (
        os.environ
        | home.variables
        | {
            "DAGSTER_HOME": str(home.folder),
            "DAGSTER_DISABLE_TELEMETRY": "1",
            "QVAULT_PROJECT": str(project.root),
            "QVAULT_ENV": project.environment,
            "QVAULT_DAGSTER_URL": dagster_url,
        }
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "workspace.yaml").write_text(
        "load_from: [python_module: {module_name: vault_assets.definitions, "
        "location_name: query_vault}]\n"
    )
    listen = ["--host", LOOPBACK, "--port"]
    dagster = ["-W", "ignore", "-m", "dagster", "dev", "--log-level", "warning", *listen, str(port)]
    console = ["-m", "vault_console", "serve", *listen, str(console_port), *["--run"] * run]
    say(f"Dagster  {dagster_url}\nConsole  http://{LOOPBACK}:{console_port}\nCtrl-C ends both.")
    raise typer.Exit(_run_together({"Dagster": dagster, "The console": console}, variables, folder))


def _check_free(port: int, option: str) -> None:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise Refusal(
            f"Port {port} cannot be used: {why}.", f"Give another with {option}."
        ) from error


def _run_together(programs: dict[str, list[str]], variables: dict[str, str], folder: Path) -> int:
    """Until a signal comes, or one of them ends."""
    asked_to_end = threading.Event()
    endings = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]
    before = {number: signal.signal(number, lambda *_: asked_to_end.set()) for number in endings}
    running: dict[str, subprocess.Popen[bytes]] = {}
    try:
        for name, arguments in programs.items():
            # In sessions of their own, so that each hears of Ctrl-C once, from here.
            running[name] = subprocess.Popen(
                [sys.executable, "-u", *arguments],
                cwd=folder,
                env=variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            output = running[name].stdout
            threading.Thread(target=_relay, args=(output, asked_to_end), daemon=True).start()
        while not asked_to_end.wait(0.3):
            if ended := [name for name, process in running.items() if process.poll() is not None]:
                time.sleep(0.3)
                complain(f"{ended[0]} has stopped; its last words are above.")
                return 1
        return 0
    finally:
        asked_to_end.set()
        _end_all(list(running.values()))
        for number, handler in before.items():
            signal.signal(number, handler)


def _relay(output: IO[bytes], ending: threading.Event) -> None:
    """Leaves out each run's events, and what sensors say when they are stopped in mid-tick."""
    with output:
        for line in output:
            if not ending.is_set() and b" - DEBUG - " not in line:
                with suppress(OSError):
                    typer.echo(line, nl=False)


def _end_all(programs: list["subprocess.Popen[bytes]"]) -> None:
    """Dagster leaves its code server and its runs behind, so those are asked to end as well."""
    import psutil

    parents, children = [], []
    for program in programs:
        with suppress(psutil.Error):
            parents.append(psutil.Process(program.pid))
            children += parents[-1].children(recursive=True)
    # In turn: the daemon complains if its code server goes first.
    terminate, kill = psutil.Process.terminate, psutil.Process.kill
    for processes, end in ((parents, terminate), (children, terminate), (parents + children, kill)):
        for process in processes:
            with suppress(psutil.Error):
                end(process)
        deadline = time.monotonic() + PARTING_SECONDS
        while any(map(_lives, processes)) and time.monotonic() < deadline:
            time.sleep(0.1)
    for program in programs:
        program.wait()


def _lives(process: "psutil.Process") -> bool:
    import psutil

    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
