import os
import signal
import socket
from pathlib import Path

import dagster as dg
import pytest
import yaml

from tests.dagster_side.deployment import chain, is_running, key
from tests.dagster_side.test_materialize import ENDLESS
from tests.demo.figures import assert_demo_figures
from tests.projects import Project, wait_until
from vault_assets import home, recording
from vault_engine.common.secrets import remember
from vault_engine.runner.events import Notice
from vault_engine.runner.report import RunReport
from vault_resources.progress import ending_of, progress_of


def plain_instance(project, environment=""):
    """The home as Dagster's own storage classes read it."""
    return dg.DagsterInstance.from_config(str(project.root / ".qvault" / environment / "dagster"))


def statuses(project, environment=""):
    with plain_instance(project, environment) as instance:
        return [run.status.value for run in instance.get_runs(ascending=True)]


def test_demo_is_one_dagster_run_and_may_be_repeated(project):
    outcome = project.cli("demo", "flights", expect=0)
    demo = Project(project.root / "flights")
    assert "112 succeeded" in outcome.out
    assert "flights dev" in outcome.out
    assert_demo_figures(demo.sql)
    assert statuses(demo) == ["SUCCESS"]
    with plain_instance(demo) as instance:
        assert len(instance.get_materialized_partitions(key("mart.carrier_daily"))) == 14
        latest = instance.get_latest_materialization_event(key("fact.flights"))
        assert latest.asset_materialization.partition == "2013-01-14"
    assert "Nothing to do" in project.cli("demo", "flights", expect=0).out


def test_demo_leaves_another_project_alone(project):
    chain(project)
    assert "holds another project" in project.cli("demo", ".", expect=2).err
    assert not (project.root / "warehouse.duckdb").exists()


def test_exit_statuses_are_those_of_a_plain_run(project, capfd):
    chain(project, fails_on="2013-01-02")
    assert "no job or target" in project.cli("run", "nope", "--dagster", expect=2).err
    project.cli("run", "s.c", "--dagster", expect=3)
    report = project.json("run", "--date", "2013-01-01", "--dagster")
    assert [job["job"] for job in report["jobs"]] == ["s/a", "s/b", "s/c"]
    outcome = project.cli("run", "--dagster", expect=1)
    assert "bad day" in outcome.out
    (project.root / "warehouse.duckdb").unlink()
    assert "qvault recover" in project.cli("run", "--dagster", expect=2).err
    assert statuses(project) == ["SUCCESS", "FAILURE", "FAILURE"]
    assert (outcome.err, *capfd.readouterr()) == ("", "", "")


def test_several_batches_are_one_run_in_the_environments_own_home(project):
    calendar = {"start": "2013-01-01", "end": "2013-01-02"}
    batches = {"d": {"groups": ["d"], "calendar": calendar}, "u": {"groups": ["u"]}}
    test = {"warehouse": {"type": "duckdb", "path": "test.duckdb"}}
    project.configure(batches=batches, environments={"test": test})
    project.job("u/a", "CREATE OR REPLACE TABLE u.a AS SELECT 7 AS n")
    project.job("d/b", "CREATE OR REPLACE TABLE d.b AS SELECT n FROM u.a")
    assert "3 succeeded" in project.cli("--env", "test", "run", "--dagster", expect=0).out
    assert statuses(project, "env/test") == ["SUCCESS"]
    assert not (project.root / ".qvault" / "dagster").exists()


@pytest.mark.parametrize("how", ["ctrl_c", "terminate"])
def test_a_command_and_its_dagster_run_are_cancelled_together(project, deploy, how):
    project.job("first", "CREATE OR REPLACE TABLE s.first AS SELECT 1 AS n", priority=9)
    project.job("slow", ENDLESS)
    deployment = deploy(project)
    with project.start("run", "--dagster", "--workers", "1", start_new_session=True) as process:
        try:
            if how == "ctrl_c":
                wait_until(lambda: is_running(project))
                os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
            else:
                deployment.terminate_when(lambda: deployment.materializations("s.first")).join()
            output, _ = process.communicate(timeout=120)
        finally:
            process.kill()
    assert "Cancelled. Work that had committed is kept." in output
    assert "Traceback" not in output
    assert statuses(project) == ["CANCELED"]
    assert len(deployment.materializations("s.first")) == 1
    assert project.jobs() == {"first": "SUCCESS", "slow": "FAILED"}


def test_the_jobs_run_though_dagster_cannot_record_them(project, deploy, monkeypatch):
    chain(project, 1)
    deployment = deploy(project)
    monkeypatch.setattr(recording, "target_of", lambda *_: 1 / 0)
    said = project.cli("run", "--dagster", expect=0).text
    assert "sync sensor will add the rest" in said and "ZeroDivisionError" in said
    assert "now reported: 3" in deployment.tick("sync")


def test_a_secret_that_the_engine_meets_is_hidden_before_it_is_passed_on():
    remember(["met-on-the-way"])
    texts = [
        Notice("met-on-the-way"),
        RunReport(error="met-on-the-way"),
        KeyError("met-on-the-way"),
    ]
    passed_on = [progress_of(texts[0]), *map(ending_of, texts[1:])]
    assert all("***" in repr(each) and "met-on" not in repr(each) for each in passed_on)


def test_a_projects_own_dagster_settings_count(project):
    chain(project, 1)
    project.write("dagster.yaml", "run_retries: {max_retries: many}")
    assert "dagster.yaml" in project.cli("run", "--dagster", expect=2).err
    assert project.log() == []
    project.write("dagster.yaml", "run_retries: {max_retries: 2}")
    project.cli("run", "--dagster", expect=0)
    with plain_instance(project) as instance:
        assert (instance.run_retries_max_retries, instance.telemetry_enabled) == (2, False)


def test_the_checkouts_settings_are_those_of_every_home():
    text = (Path(__file__).parents[2] / "dagster.yaml").read_text()
    assert yaml.safe_load(text) == home.SETTINGS


def test_dev_names_a_port_that_is_taken(project):
    chain(project)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "--port" in project.cli("dev", "--port", port, expect=2).err
