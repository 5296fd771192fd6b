import os
import runpy

import dagster as dg
import pytest

from tests.dagster_side.deployment import REQUESTING, break_middle, chain, failure, is_running, key
from tests.dagster_side.test_materialize import ENDLESS
from tests.job_tables.rows import in_table, insert, rebuild
from tests.planner.builders import file_job, numbers, send, table_job
from tests.projects import wait_until
from vault_engine.app.orchestration import hold_lease
from vault_engine.ledger import leases, planning
from vault_engine.planner import signals
from vault_engine.planner.opening import open_event
from vault_sensors import dagster_runs


def test_a_catch_up_is_one_run_and_then_the_sensors_rest(project, deploy):
    project.daily(3)
    file_job(project, "a", [1, 2, 3])
    table_job(project, "b", "a")
    deployment = deploy(project)
    sensors = deployment.definitions.sensors
    assert {sensor.default_status for sensor in sensors} == {dg.DefaultSensorStatus.RUNNING}
    request = deployment.request()
    assert request.tags["qvault/dates"] == "2013-01-01 to 2013-01-03"
    assert deployment.execute(request).success
    assert numbers(project, "b") == [2, 3, 4]
    deployment.assert_grid_agrees_with_status()
    assert deployment.tick() == "Nothing is due."
    assert deployment.tick("sync") == "Dagster has all that the ledger has."
    assert len(deployment.materializations("main.b")) == 3


def test_a_new_date_is_requested_when_it_falls_due_as_its_partition(project, deploy):
    chain(project)
    project.set_time("2013-01-01T23:00+00:00")
    deployment = deploy(project)
    assert deployment.tick() == "Nothing is due."
    deployment.wait(3600)
    request = deployment.request()
    assert request.tags["dagster/partition"] == "2013-01-01"
    assert deployment.execute(request).success
    assert deployment.grid("s.c") == {"2013-01-01": "green"}


@pytest.mark.parametrize(("days", "bad"), [(3, "2013-01-02"), (1, "2013-01-01")])
def test_only_what_failed_is_red_and_it_waits_for_a_fix(project, deploy, days, bad):
    chain(project, days, fails_on=bad)
    deployment = deploy(project)
    assert "bad day" in failure(deployment.catch_up())
    deployment.assert_grid_agrees_with_status()
    deployment.wait(86400)
    assert f"s/b for {bad} failed" in deployment.tick()
    break_middle(project, None)
    assert deployment.catch_up().success
    deployment.assert_grid_agrees_with_status()
    assert set(project.dates().values()) == {"SUCCESS"}


def test_no_second_request_while_one_is_pending_and_none_lost_when_it_is_cancelled(project, deploy):
    chain(project)
    deployment = deploy(project)
    for end in ("report_run_canceled", "report_run_canceled", "report_run_failed"):
        run = deployment.enqueue(deployment.request())
        assert run.run_id[:8] in deployment.tick()
        getattr(deployment.instance, end)(run)
    assert deployment.catch_up().success


def test_a_run_that_never_starts_is_ended_and_replaced(project, deploy, monkeypatch):
    chain(project)
    deployment = deploy(project)
    run = deployment.enqueue(deployment.request(), dg.DagsterRunStatus.STARTING)
    monkeypatch.setattr(dagster_runs, "SILENCE_SECONDS", -5)
    assert deployment.catch_up().success
    assert deployment.instance.get_run_by_id(run.run_id).is_failure


def test_a_killed_run_ends_in_a_final_state_and_the_rest_goes_on(project, deploy):
    project.job("slow", ENDLESS, priority=9)
    project.job("other", "CREATE OR REPLACE TABLE s.other AS SELECT 1 AS n")
    deployment = deploy(project)
    with project.start("run", "--dagster", "--workers", "1") as process:
        try:
            wait_until(lambda: is_running(project) and deployment.instance.get_runs_count())
            assert deployment.tick() == "Another run has the warehouse."
        finally:
            process.kill()
    assert deployment.catch_up().success
    assert [run.status.value for run in deployment.instance.get_runs()] == ["SUCCESS", "FAILURE"]
    assert project.jobs() == {"slow": "FAILED", "other": "SUCCESS"}
    assert "worker lost" in deployment.tick()


def test_a_run_that_cannot_begin_is_tried_again_ever_more_rarely(project, deploy):
    chain(project)
    good = (project.root / "setup/tables.sql").read_text()
    project.write("setup/tables.sql", "SELECT error('no luck')")
    deployment = deploy(project)
    assert "no luck" in failure(deployment.catch_up())
    assert "The next try is at" in deployment.tick()
    deployment.wait(31)
    assert not deployment.catch_up().success
    assert "The next try is at" in deployment.tick()
    project.write("setup/tables.sql", good)
    assert deployment.catch_up().success


def test_a_shut_gate_is_asked_again_with_back_off(project, deploy):
    chain(project, 1)
    stage = {"name": "all", "groups": ["s"], "validate_sql": "SELECT 1 FROM s.c"}
    project.daily(1, {"stages": [stage]})
    deployment = deploy(project)
    assert deployment.catch_up().success
    assert "validate_sql" in deployment.tick()
    assert deployment.grid("s.a") == {}
    project.sql("INSERT INTO s.c VALUES ('2000-01-01')")
    deployment.wait(30)
    assert deployment.catch_up().success
    assert project.dates() == {"2013-01-01": "SUCCESS"}


def test_a_broken_project_is_named_and_nothing_is_requested(project, deploy):
    chain(project)
    deployment = deploy(project)
    project.job("s/b", "SELECT {{ nope }}")
    assert all("jobs/s/b.sql:1" in deployment.tick(name) for name in (*REQUESTING, "sync"))
    break_middle(project, None)
    assert deployment.catch_up().success


def test_a_job_that_dagster_has_not_loaded_yet_runs_all_the_same(project, deploy):
    chain(project, 1)
    project.run()
    deployment = deploy(project)
    assert deployment.tick("definitions") == "Dagster shows the project as it stands."
    project.job("s/new", "CREATE OR REPLACE TABLE s.new AS SELECT * FROM s.c")
    assert "has changed" in deployment.tick("definitions")
    assert deployment.catch_up().success
    assert len(deployment.materializations("s.new")) == 1


def test_a_new_destination_in_the_job_table_becomes_an_asset(project, deploy):
    in_table(project, rebuild("s.a"))
    project.run()
    deployment = deploy(project)
    assert deployment.tick("definitions") == "Dagster shows the project as it stands."
    insert(project, rebuild("s.b", "SELECT * FROM s.a"))
    project.run()
    assert "has changed" in deployment.tick("definitions")
    assert deploy(project).graph.get(key("s.b")).parent_keys == {key("s.a")}


@pytest.mark.parametrize("costly", [False, True])
def test_sensors_pause_between_scans_of_loaded_files_only_if_those_are_costly(
    project, deploy, monkeypatch, costly
):
    project.daily(1, {"rerun": "auto"})
    file_job(project, "staging", [10])
    project.run()
    monkeypatch.setattr(planning, "FREE_SCAN_SECONDS", -60 if costly else 60)
    deployment = deploy(project)
    assert deployment.tick() == "Nothing is due."
    send(project, "staging", 1, 15)
    assert isinstance(deployment.tick(), dg.RunRequest) != costly
    project.run()
    assert numbers(project, "staging") == [15]


def test_a_flag_is_requested_by_one_sensor_only(project, deploy):
    chain(project, flags=["go"])
    deployment = deploy(project)
    assert "waits for the flag go" in deployment.tick("flags")
    with project.vault() as vault, vault.planning.change() as view:
        signals.set_flag(view, "go", "2013-01-01", True)
    request = deployment.request("flags")
    assert "flags sensor has just requested" in deployment.tick()
    assert deployment.execute(request).success
    assert deployment.grid("s.c") == {"2013-01-01": "green"}
    assert "2013-01-02 waits for the flag go" in deployment.tick("flags")


def test_a_file_is_taken_once_it_has_settled(project, deploy):
    project.daily(1)
    project.yaml_job("a", load="in/{{ business_date }}.csv", target="s.a", settle="1h")
    deployment = deploy(project)
    assert "in/2013-01-01.csv" in deployment.tick("files")
    file = project.write("in/2013-01-01.csv", "n\n1\n")
    assert "to stop changing" in deployment.tick("files")
    os.utime(file, (0, 0))
    assert deployment.catch_up("files").success
    assert deployment.tick("files") == "No load is waiting for a file."


def test_a_burst_of_events_is_one_run(project, deploy):
    project.configure(events={"placed": {"groups": ["rt"]}})
    project.write("setup/t.sql", "CREATE SCHEMA s; CREATE TABLE s.seen (n INT)")
    project.job("rt/a", "INSERT INTO s.seen VALUES ({{ event.payload.n }})")
    deployment = deploy(project)
    assert deployment.tick("events") == "No event is waiting to be handled."
    assert "qvault event send" in failure(deployment.materialize())
    with project.vault() as vault, vault.planning.change() as view:
        batch = next(batch for batch in view.catalog.batches.values() if batch.event)
        for number in range(5):
            open_event(view, batch, {"n": number})
    assert deployment.catch_up("events").success
    assert project.column("SELECT n FROM s.seen") == [0, 1, 2, 3, 4]
    assert all(isinstance(deployment.tick(name), str) for name in REQUESTING)


def test_an_announced_table_starts_its_reader(project, deploy):
    project.daily(1, entities={"lake.sales": {"topic": "lake/loads"}})
    project.sql("CREATE SCHEMA lake; CREATE TABLE lake.sales AS SELECT 1 AS n")
    project.job("a", "CREATE OR REPLACE TABLE s.a AS SELECT * FROM lake.sales")
    deployment = deploy(project)
    assert deployment.graph.get(key("lake.sales")).is_external
    assert "lake.sales" in deployment.tick("messages")
    with project.vault() as vault, vault.planning.change() as view:
        signals.announce(view, "lake.sales", "2013-01-01")
    assert deployment.catch_up("messages").success
    assert deployment.grid("s.a") == {"2013-01-01": "green"}


def test_sync_reports_outside_runs_once_even_without_its_cursor(project, deploy):
    chain(project, fails_on="2013-01-03")
    deployment = deploy(project)
    deployment.materialize(date="2013-01-01")
    project.run()
    assert deployment.tick("sync").endswith("now reported: 6.")
    deployment.assert_grid_agrees_with_status()
    failed = dg.AssetRecordsFilter(key("s.b"), asset_partitions=["2013-01-03"])
    (record,) = deployment.instance.fetch_observations(failed, 10).records
    assert "bad day" in record.asset_observation.description
    deployment.cursors.clear()
    assert deployment.tick("sync") == "Dagster has all that the ledger has."
    assert len(deployment.materializations("s.a")) == 3


def test_sync_follows_the_ledger_through_a_reset(project, deploy):
    chain(project, 1)
    deployment = deploy(project)
    for _ in range(2):
        project.run()
        assert deployment.tick("sync").endswith("now reported: 3.")
        project.cli("reset", "--yes", expect=0)


def test_the_entry_point_falls_back_to_a_copy_of_the_demo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    definitions = runpy.run_module("vault_assets.definitions")["defs"]
    assert len(definitions.resolve_all_asset_specs()) >= 12
    assert (tmp_path / "flights-demo" / "vault.yaml").exists()


def test_the_sensors_stand_by_while_a_resident_worker_lives_and_report_its_work(project, deploy):
    chain(project, 2)
    deployment = deploy(project)
    with project.vault() as vault:
        hold_lease(vault, leases.resident("one"))
    for sensor in REQUESTING:
        assert deployment.tick(sensor).startswith("Standing by: the resident worker")
    project.run(date="2013-01-01")
    assert "now reported: 3" in deployment.tick("sync")
    deployment.wait(3600)
    assert deployment.catch_up().success
    deployment.assert_grid_agrees_with_status()
