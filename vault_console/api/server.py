"""Listens, and serves the application until it is told to stop."""

import ctypes
import logging
import platform
import signal
import socket
from pathlib import Path

import uvicorn

from vault_console.api.app import create_app
from vault_engine.catalog.hub_settings import DEFAULT_PORT
from vault_engine.catalog.project import read_project
from vault_engine.common.addresses import is_loopback
from vault_engine.common.errors import ProjectError, Refusal
from vault_engine.signals.address import serving_at

GRACE_SECONDS = 10
KEEP_ALIVE_SECONDS = 75
"""Longer than clients keep an idle connection, so that none is closed under a request."""

_M_TRIM_THRESHOLD = -1
_EVERY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def serve_forever(
    folder: Path,
    environment: str | None,
    host: str,
    port: int | None,
    *,
    runs_unasked: bool,
    edits: bool,
) -> None:
    project = read_project(folder, environment)
    if project.problems:
        raise ProjectError(project.problems)
    if platform.libc_ver()[0] == "glibc":
        # Left to itself, it keeps ever more of what runs have freed.
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**20)
    with _listen(host, DEFAULT_PORT if port is None else port) as listener:
        app = create_app(folder, environment, host=host, runs_unasked=runs_unasked, edits=edits)
        shown = _EVERY_ADDRESS.get(host, host)
        url = f"http://{f'[{shown}]' if ':' in shown else shown}:{listener.getsockname()[1]}"
        logging.basicConfig(format="%(asctime)s %(message)s")
        logger = logging.getLogger("qvault")
        logger.setLevel(logging.INFO)
        config = uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,
            server_header=False,
            ws="none",
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        server = uvicorn.Server(config)
        for number in (signal.SIGINT, signal.SIGTERM):
            # Uvicorn raises the signal again once it has stopped, which would skip the tidying.
            signal.signal(number, server.handle_exit)
        app.state.lookout.prepare()
        with serving_at(project, url):
            print(f"The console and the API (described at /docs) are at {url}", flush=True)
            if not is_loopback(host):
                logger.warning("Listening on %s without TLS. Put an HTTPS proxy in front.", host)
            server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    if not host.strip():
        raise Refusal("--host is empty.", "Give an address, or 0.0.0.0 for all of them.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, TypeError) as error:
        raise Refusal(
            f"Cannot listen on {host}, port {port}: {getattr(error, 'strerror', error)}.",
            "Choose another with --host or --port.",
        ) from error
    # Accepted connections inherit it. Without it each reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
