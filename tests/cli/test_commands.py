"""The command line's output, exit statuses and imports."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

from tests.planner.builders import table_job, trip
from tests.projects import QVAULT, Project


def test_init_writes_a_project_that_runs_and_never_overwrites(project):
    project.cli("init", "new", expect=0)
    started = Project(project.root / "new")
    started.cli("run", expect=0)
    assert started.column("select orders from mart.customer_totals order by 1") == [1, 2]
    assert "would be overwritten" in project.cli("init", "new", expect=2).err


def test_json_has_the_promised_fields(project):
    project.daily(1)
    table_job(project, "a")
    assert project.json("ready")[0].items() >= {"job": "a", "business_date": "2013-01-01"}.items()
    assert project.json("run")["jobs"][0]["rows_inserted"] == 1
    assert project.json("ready") == []
    [status] = project.json("status")
    assert status.keys() >= {
        "batch",
        "business_date",
        "context",
        "started_at",
        "ended_at",
        "stages",
    }
    assert (status["status"], status["jobs"]) == ("SUCCESS", {"a": "SUCCESS"})
    row = project.json("log", "main.a", "--last", 1)[0]
    assert (row["statement"], row["rows_inserted"], row["error"]) == (3, 1, None)
    assert project.json("why", "a")[0]["status"] == "SUCCESS"
    assert project.json("plan")["critical_path"] == ["a"]


def test_a_run_ends_with_what_ran_failed_and_waits_and_the_next_command(project):
    project.daily(2)
    table_job(project, "fine")
    table_job(project, "broken")
    table_job(project, "child", "broken")
    project.yaml_job("late", load="late.csv", target="late")
    trip(project, "broken")
    summary = project.cli("run", expect=1).out.partition("\n\n")[2]
    assert "2 succeeded, 1 failed" in summary
    assert (
        "FAILED 2013-01-01 broken\n  statement 1 (jobs/broken.sql:1): Invalid Input Error"
        in summary
    )
    assert "broken for 2013-01-01 holds back child." in summary
    assert "late for 2013-01-01 waits for the file late.csv." in summary
    assert f"then resume: qvault -C {project.root} run\n" in summary


def test_jobs_are_chosen_by_name_target_and_relatives(project):
    project.daily(1)
    for name, *sources in (["a"], ["b", "a"], ["c", "b"], ["other"]):
        table_job(project, f"g/{name}", *sources)

    def chosen(*jobs):
        return [step["job"] for step in project.json("run", *jobs, "--dry-run")]

    assert chosen("+main.b") == ["g/a", "g/b"]
    assert chosen("g/a+") == chosen("+b+") == ["g/a", "g/b", "g/c"]
    assert chosen("b") == []


def test_a_terminal_gets_a_live_display(project):
    project.job("a", "create table t as select 1")
    screen, terminal = pty.openpty()
    variables = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        [*QVAULT, "run"], cwd=project.root, stdout=terminal, env=variables
    ) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while data := os.read(screen, 4096):
                shown += data
    os.close(screen)
    assert process.returncode == 0
    assert b"\x1b[?25l" in shown
    assert b"1 of 1" in shown


def test_text_from_the_database_cannot_steer_the_terminal(project):
    project.job("a", "select error(chr(27) || '[2J[red]')")
    assert "\ufffd[2J[red]" in project.cli("run", expect=1).out


def test_commands_import_only_what_they_need(project):
    project.job("a", "create table t as select 1")
    project.cli("validate", expect=0)
    probe = (
        "import atexit, json, sys\n"
        "atexit.register(lambda: print(json.dumps(list(sys.modules))))\n"
        "from vault_console.cli.main import main\n"
        "main(sys.argv[1:])"
    )
    heavy = {
        "dagster",
        "pandas",
        "sqlglot",
        "alembic",
        "fastapi",
        "snowflake.connector",
        "psycopg",
        "apprise",
    }
    for command, spared in (("run", heavy), ("status", heavy | {"duckdb"})):
        done = subprocess.run(
            [sys.executable, "-c", probe, command],
            cwd=project.root,
            capture_output=True,
            check=True,
        )
        assert spared.intersection(json.loads(done.stdout.splitlines()[-1])) == set()


def test_status_keeps_older_dates_that_need_attention(project):
    project.daily(4)
    table_job(project, "a")
    table_job(project, "b")
    trip(project, "b", "2013-01-02")
    project.run()
    assert [row["business_date"][-1] for row in project.json("status", "--last", 1)] == [
        "2",
        "3",
        "4",
    ]
