"""The `serve` command."""

import os
from typing import Annotated

import typer

from vault_console.cli.common import place_of

app = typer.Typer()

_DAGSTER_URL = "QVAULT_DAGSTER_URL"


@app.command()
def serve(
    context: typer.Context,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="N", help="Default 8400; 0 takes any free port."),
    ] = None,
    run: Annotated[
        bool, typer.Option("--run", help="Be the resident worker: start all that becomes ready.")
    ] = False,
    edit: Annotated[
        bool, typer.Option("--edit", help="Let operators add and edit batches in vault.yaml.")
    ] = False,
    dagster_url: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar=_DAGSTER_URL, help="Where the console links to."),
    ] = None,
) -> None:
    """Serve the HTTP API and the console."""
    from vault_console.api.server import serve_forever
    from vault_engine.common.addresses import host_and_port

    if dagster_url:
        host_and_port(dagster_url)
        os.environ[_DAGSTER_URL] = dagster_url
    place = place_of(context)
    serve_forever(place.folder, place.environment, host, port, runs_unasked=run, edits=edit)
