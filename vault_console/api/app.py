"""Builds the web application: the API, and the console's pages."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from starlette.concurrency import run_in_threadpool

from vault_console import web
from vault_console.api import hub_routes, publish_route, server_routes, signal_routes
from vault_console.api.background import Background
from vault_console.api.gate import Gate
from vault_console.api.metrics import Measured, Metrics
from vault_console.api.replies import handle_errors
from vault_engine.app.sites import Sites
from vault_engine.common.clock import Clock

_DESCRIPTION = (
    "Trade a client's secret for a token at /v1/auth/apicode, and send it with every other call "
    "as Authorization: Bearer TOKEN. An Environment header picks the environment."
)


def create_app(
    folder: Path | str = ".",
    environment: str | None = None,
    *,
    host: str = "127.0.0.1",
    clock: Clock = time.time,
    runs_unasked: bool = False,
    edits: bool = False,
) -> FastAPI:
    """`host` is the address on which it will listen. Its lifespan moves messages and runs."""
    sites, metrics = Sites(folder, environment, clock), Metrics()
    background = Background(sites, runs_unasked=runs_unasked)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        background.start()
        try:
            yield
        finally:
            await run_in_threadpool(background.stop)
            await run_in_threadpool(sites.close)

    app = FastAPI(
        title="Query Vault",
        version=version("query-vault"),
        description=_DESCRIPTION,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
    )
    app.state.sites, app.state.background = sites, background
    app.state.metrics, app.state.host, app.state.edits = metrics, host, edits
    for module in (publish_route, hub_routes, signal_routes, server_routes):
        # `include_router` would work out every route again, while the first request waits.
        app.routes.extend(module.router.routes)
    handle_errors(app)
    app.add_middleware(Gate, sites=sites)
    app.add_middleware(Measured, metrics=metrics)
    web.mount(app, sites.vault_for, host)
    return app
