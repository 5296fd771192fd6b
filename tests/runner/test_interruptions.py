"""Kills, Ctrl-C, timeouts, stops and runs that meet."""

import signal
import subprocess
import sys
import threading
from contextlib import ExitStack

import duckdb
import psutil
import pytest

from tests.projects import ran, wait_until
from vault_engine.ledger import leases
from vault_engine.runner.events import JobStarted, Notice

ENDLESS = "select count(*) from range(1000000000000) a where hash(a.range) = 0"
SLEEPS = "import os, sys, time; open(sys.argv[1], 'w').write(str(os.getpid())); time.sleep(600)"

KILLED_AFTER_SECOND_COMMIT = """
import os, signal
from vault_engine.app.vault import Vault
from vault_engine.warehouse.duckdb.adapter import DuckDBSession as Session

commit = Session.commit

def commit_then_die(self, *last):
    commit(self, *last)
    if "statement_log" in "".join(last) and self.query("select count(*) from t") == [(2,)]:
        os.kill(os.getpid(), signal.SIGKILL)

Session.commit = commit_then_die
Vault(".").run()
"""


def test_a_kill_just_after_a_commit_neither_loses_nor_doubles_a_row(project):
    project.sql("create table t (n int)")
    project.job("a", "insert into t values (1); insert into t values (2); insert into t values (3)")
    killed = subprocess.run([sys.executable, "-c", KILLED_AFTER_SECOND_COMMIT], cwd=project.root)
    assert killed.returncode == -signal.SIGKILL
    assert project.jobs() == {"a": "FAILED"}
    assert "worker lost" in project.cli("why", "a").out
    project.cli("run", expect=0)
    assert project.column("from t order by 1") == [1, 2, 3]
    assert [(r["statement"], r["status"]) for r in project.log()] == [
        (n, "SUCCESS") for n in (1, 2, 3)
    ]


def test_ctrl_c_cancels_the_statement_and_leaves_the_run_resumable(project):
    project.sql("create table t (n int)")
    project.job("a", f"insert into t values (1); {ENDLESS}")
    with project.start("run") as process:
        wait_until(project.log)
        assert project.jobs() == {"a": "RUNNING"}
        process.send_signal(signal.SIGINT)
        output = process.communicate(timeout=120)[0]
    assert process.returncode == 1
    assert "cancelled" in output
    assert "Traceback" not in output
    project.job("a", "insert into t values (1); insert into t values (2)")
    project.cli("run", expect=0)
    assert project.column("from t order by 1") == [1, 2]


def test_a_timeout_stops_a_query_and_a_command(project):
    project.job("query", ENDLESS, timeout="0.2s")
    project.yaml_job("command", command=[sys.executable, "-c", SLEEPS, "pid"], timeout="0.2s")
    project.job("other", "create table t as select 1")
    report = project.run()
    assert ran(report) == ["other"]
    assert ["`timeout`" in attempt.note for attempt in report.failures] == [True, True]


def test_a_command_left_by_a_killed_run_is_ended_before_its_retry(project):
    project.yaml_job("a", command=[sys.executable, "-c", SLEEPS, "pid"])
    with project.start("run") as process:
        file = project.root / "pid"
        left = psutil.Process(int(wait_until(lambda: file.exists() and file.read_text())))
        process.kill()
    project.yaml_job("a", command=[sys.executable, "-c", "pass"])
    project.cli("run", expect=0)
    assert not left.is_running() or left.status() == psutil.STATUS_ZOMBIE


def test_stopping_a_batch_cancels_its_statements(project):
    project.daily(2)
    project.job(
        "a", f"create or replace table t as {ENDLESS} and {{{{ business_date }}}} = '2013-01-01'"
    )

    def stop_it(event):
        if isinstance(event, JobStarted) and event.work.batch_run.business_date == "2013-01-01":
            project.cli(
                "batch", "stop", "nightly", "--date", "2013-01-01", "--as", "aborted", expect=0
            )

    report = project.run(listener=stop_it)
    assert "an operator stopped" in report.failures[0].note
    assert project.dates() == {"2013-01-01": "ABORTED", "2013-01-02": "SUCCESS"}


def test_runs_on_one_file_take_turns_and_say_so(project):
    project.daily(1)
    project.sql("create table t (n int)")
    project.job("a", "insert into t values (1)")
    waiting, reports = threading.Event(), []

    def second_run():
        reports.append(
            project.run(
                listener=lambda e: isinstance(e, Notice) and "turn" in e.text and waiting.set()
            )
        )

    thread = threading.Thread(target=second_run)

    def start_second(event):
        if isinstance(event, JobStarted):
            thread.start()
            assert waiting.wait(120)

    project.run(listener=start_second)
    thread.join()
    assert (reports[0].attempts, project.column("from t")) == ([], [1])


def test_a_run_waits_for_another_program_that_has_the_file(project):
    project.job("a", "create table t as select 1")
    held = duckdb.connect(project.root / "warehouse.duckdb")
    with project.start("run") as process:
        assert "waiting for its turn" in process.stdout.readline()
        held.close()
        process.communicate(timeout=120)
    assert process.returncode == 0


def test_a_live_owner_keeps_its_job_until_its_heartbeat_is_late(project):
    project.configure(heartbeat_timeout="2m")
    project.job("a", "create or replace table t as select 1")
    project.set_time("2020-01-01T00:00Z")
    with project.vault() as vault:
        session = vault.planning.session()
        with session.writing(catch_up=True) as (connection, view):
            leases.beat(connection, "frozen", view.now)
            session.planner.take("frozen")
    assert project.jobs() == {"a": "RUNNING"}
    project.set_time("2020-01-01T00:03Z")
    assert project.jobs() == {"a": "FAILED"}
    assert ran(project.run()) == ["a"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["cancelled", "killed"])
def test_runs_queued_behind_one_that_is_ended_all_get_their_turn(project, how):
    project.job("first", f"select 1; {ENDLESS}")
    others = ["second", "third"]
    for name in others:
        project.job(name, f"create table {name}_table as select 1")
    with ExitStack() as stack:
        first = stack.enter_context(project.start("run", "first"))
        stack.callback(first.kill)
        wait_until(project.log)
        queued = [stack.enter_context(project.start("run", name)) for name in others]
        assert all("waiting for its turn" in process.stdout.readline() for process in queued)
        first.send_signal(how)
        assert [process.wait(120) for process in queued] == [0, 0]
    assert project.jobs() == {"first": "FAILED"} | dict.fromkeys(others, "SUCCESS")
