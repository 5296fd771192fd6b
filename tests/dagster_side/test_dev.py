"""The real thing: webserver, daemon and code server under `qvault dev`."""

import json
import os
import signal
import time
from urllib.request import Request, urlopen

import psutil

from tests.dagster_side.deployment import chain
from tests.projects import wait_until
from tests.servers import free_port

PATIENCE = 400


def ask(port, query):
    time.sleep(1)
    body, headers = json.dumps({"query": query}).encode(), {"content-type": "application/json"}
    try:
        with urlopen(Request(f"http://127.0.0.1:{port}/graphql", body, headers)) as reply:
            return json.dumps(json.load(reply))
    except OSError:
        return ""


def test_dev_catches_up_shows_a_new_job_and_ends_everything_on_ctrl_c(project, tmp_path):
    chain(project, 2)
    # Nine processes each import Dagster, and would spend much of that time collecting garbage.
    (tmp_path / "sitecustomize.py").write_text("import gc; gc.set_threshold(500_000)")
    variables = os.environ | {"PYTHONPATH": str(tmp_path)}
    port, console = free_port(), free_port()
    runs = "{runsOrError {... on Runs {results {status}}}}"
    ports = ("--port", str(port), "--console-port", str(console))
    with project.start("dev", *ports, env=variables) as dev:
        try:
            wait_until(lambda: "SUCCESS" in ask(port, runs), PATIENCE)
            assert ask(port, runs).count("status") == 1
            assert set(project.dates().values()) == {"SUCCESS"}
            with urlopen(f"http://127.0.0.1:{console}/health") as reply:
                assert reply.status == 200
            project.job("s/new", "CREATE OR REPLACE TABLE s.newcomer AS SELECT 1", active=False)
            wait_until(lambda: "newcomer" in ask(port, "{assetNodes {assetKey {path}}}"), PATIENCE)
            started = psutil.Process(dev.pid).children(recursive=True)
        finally:
            dev.send_signal(signal.SIGINT)
            output, _ = dev.communicate(timeout=PATIENCE)
    assert dev.returncode == 0
    assert "Traceback" not in output, output
    assert [p for p in started if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []
