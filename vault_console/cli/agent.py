"""The `agent` command."""

import signal
from typing import Annotated

import typer

from vault_console.cli.common import place_of, say
from vault_engine.common.limits import MOST_WORKERS

app = typer.Typer()


@app.command()
def agent(
    context: typer.Context,
    host: Annotated[str, typer.Argument(metavar="HOST", help="A name listed under `hosts`.")],
    workers: Annotated[
        int,
        typer.Option(
            min=1, max=MOST_WORKERS, help="How many commands each environment may run at once."
        ),
    ] = 4,
) -> None:
    """Run this machine's command jobs, for every environment or just --env."""
    from vault_engine.runner.agents.agent import environments_to_serve, serve
    from vault_engine.runner.cancellation import Cancellation

    place, stop = place_of(context), Cancellation()
    projects = environments_to_serve(place.folder, host, place.environment, say)
    before = {
        number: signal.signal(number, lambda *_: stop.cancel("the agent was stopped"))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        serve(projects, host, workers, stop, say)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
