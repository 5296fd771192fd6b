import signal
import threading
import time

import dagster as dg
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver, StaleStatus
from dagster._core.loader import LoadingContextForTest
from dagster_duckdb import DuckDBResource

from tests.dagster_side.deployment import break_middle, by_date, chain, failure, is_running, key
from tests.projects import wait_until
from vault_assets import build_definitions
from vault_engine.common.errors import Refusal

ENDLESS = "CREATE OR REPLACE TABLE s.slow AS SELECT count(sleep_ms(1000000)) AS n"


def facts(materialization):
    return {name: value.value for name, value in materialization.metadata.items()}


def test_a_date_is_materialized_with_its_rows_and_versions(project, deploy):
    chain(project)
    deployment = deploy(project)
    assert deployment.materialize(date="2013-01-01").success
    assert list(project.dates().values()) == ["SUCCESS", "OPEN", "OPEN"]
    assert deployment.materialize("s.a", date="2013-01-01").success
    first, again = deployment.materializations("s.a")
    assert (first.partition, again.partition) == ("2013-01-01", "2013-01-01")
    assert (facts(first)["rows_inserted"], facts(first)["rows_deleted"]) == (1, 0)
    assert (facts(again)["rows_inserted"], facts(again)["rows_deleted"]) == (1, 1)
    assert first.tags["dagster/code_version"] == deployment.graph.get(key("s.a")).code_version
    assert first.tags["dagster/data_version"]


def test_a_backfill_that_fails_half_way_agrees_with_status_and_again_after_the_fix(project, deploy):
    chain(project, days=5, fails_on="2013-01-03")
    deployment, month = deploy(project), ("2013-01-01", "2013-01-05")
    result = deployment.materialize(span=month)
    assert "s/b 2013-01-03 FAILED" in failure(result)
    assert "bad day" in failure(result)
    assert result.asset_materializations_for_node("query_vault")
    deployment.assert_grid_agrees_with_status()
    assert list(deployment.grid("s.b").values()) == ["green"] * 2 + ["red"]
    break_middle(project, None)
    assert deployment.materialize(span=month).success
    deployment.assert_grid_agrees_with_status()
    assert project.column("SELECT count(*) FROM s.c") == [5]
    assert deployment.instance.get_runs_count() == 2


def test_it_fails_with_the_planners_reason_and_bypasses_no_rule(project, deploy):
    chain(project, flags=["go"])
    deployment = deploy(project)
    assert "waits for the flag go" in failure(deployment.materialize("s.b", date="2013-01-01"))
    assert "2013-01-01" in failure(deployment.materialize("s.a", date="2013-01-03"))
    assert deployment.grid("s.a") == deployment.grid("s.b") == {}
    assert not project.log("s/a")


def test_a_done_cell_that_may_not_run_again_stays_green(project, deploy):
    chain(project)
    project.job("s/a", "INSERT INTO s.a SELECT {{ business_date }}", history=0)
    project.run(date="2013-01-01")
    deployment = deploy(project)
    assert "no checkpoint" in failure(deployment.materialize("s.a", date="2013-01-01"))
    assert deployment.grid("s.a") == {"2013-01-01": "green"}
    result = deployment.materialize(span=("2013-01-01", "2013-01-02"))
    reported = {(e.asset_key, e.partition) for e in result.get_asset_materialization_events()}
    assert result.success
    assert len(reported) == 6
    kept = [m for m in deployment.materializations("s.a") if m.partition == "2013-01-01"]
    assert [facts(each)["status"] for each in kept] == ["kept", "kept"]
    assert project.column("SELECT count(*) FROM s.a") == [2]


def test_a_skipped_job_is_reported_as_skipped(project, deploy):
    chain(project, active=False)
    deployment = deploy(project)
    assert deployment.materialize(date="2013-01-01").success
    assert facts(deployment.materializations("s.a")[0])["status"] == "skipped"


def test_work_that_a_replay_pulls_in_is_reported(project, deploy):
    chain(project)
    project.job("s/a", "CREATE OR REPLACE TABLE s.a AS SELECT {{ business_date }} AS d")
    project.run()
    deployment = deploy(project)
    assert deployment.materialize("s.b", date="2013-01-01").success
    rebuilt = [each.partition for each in deployment.materializations("s.a")]
    assert (rebuilt[0], rebuilt[-1]) == ("2013-01-01", "2013-01-03")


def test_contexts_are_a_second_dimension(project, deploy):
    project.daily(2, {"context": {"region": ["emea", "a...b"]}})
    project.write("setup/t.sql", "CREATE SCHEMA s; CREATE TABLE s.a (d DATE, r TEXT)")
    project.job(
        "s/a",
        "DELETE FROM s.a WHERE d = {{ business_date }} AND r = {{ context.region }};"
        "INSERT INTO s.a SELECT {{ business_date }}, {{ context.region }}",
    )
    deployment = deploy(project)
    assert deployment.materialize(span=("2013-01-01|a_b", "2013-01-02|a_b")).success
    assert project.column("SELECT r FROM s.a") == ["a...b", "a...b"]
    assert deployment.grid("s.a") == {"2013-01-01|a_b": "green", "2013-01-02|a_b": "green"}
    empty = deployment.materialize(span=("2013-01-01|a_b", "2013-01-02|emea"))
    assert "one context at a time" in failure(empty)
    assert deployment.catch_up().success
    assert len(deployment.grid("s.a")) == 4


def test_dated_and_undated_tables_run_together(project, deploy):
    calendar = {"start": "2013-01-01", "end": "2013-01-02"}
    project.configure(
        batches={"d": {"groups": ["d"], "calendar": calendar}, "u": {"groups": ["u"]}}
    )
    project.job("u/first", "CREATE OR REPLACE TABLE u.first AS SELECT 7 AS n")
    project.job("d/mid", "CREATE OR REPLACE TABLE d.mid AS SELECT n FROM u.first")
    project.job("u/last", "CREATE OR REPLACE TABLE u.last AS SELECT n FROM d.mid")
    assert deploy(project).materialize(span=("2013-01-01", "2013-01-02")).success
    assert project.column("SELECT n FROM u.last") == [7]


@pytest.mark.parametrize("date", [None, "2013-01-01"])
def test_dagster_calls_a_table_unsynced_only_when_its_source_has_changed(project, deploy, date):
    if date:
        project.daily(1)
    project.write("a.csv", "n\n1\n")
    project.yaml_job("a", load="a.csv", target="s.a")
    project.job("b", "CREATE OR REPLACE TABLE s.b AS SELECT * FROM s.a")
    deployment = deploy(project)

    def statuses():
        instance = deployment.instance
        stale = CachingStaleStatusResolver(
            instance, deployment.graph, LoadingContextForTest(instance)
        )
        return [stale.get_status(key(table), date) for table in ("s.a", "s.b")]

    assert deployment.materialize(date=date).success
    assert statuses() == [StaleStatus.FRESH, StaleStatus.FRESH]
    project.write("a.csv", "n\n2\n")
    assert deployment.materialize("s.a", date=date).success
    assert statuses() == [StaleStatus.FRESH, StaleStatus.STALE]


@pytest.mark.parametrize("how", ["signal", "mark"])
def test_terminate_cancels_the_statement_and_leaves_the_job_resumable(project, deploy, how):
    project.job("slow", ENDLESS)
    deployment, main = deploy(project), threading.get_ident()

    def terminate():
        wait_until(lambda: is_running(project))
        time.sleep(0.3)
        deployment.instance.report_run_canceling(deployment.instance.get_runs()[0])
        if how == "signal":
            signal.pthread_kill(main, signal.SIGINT)

    operator = threading.Thread(target=terminate)
    operator.start()
    result = deployment.materialize()
    operator.join()
    assert result.dagster_run.status is dg.DagsterRunStatus.CANCELED
    assert project.jobs() == {"slow": "FAILED"}
    assert "terminated" in project.log("slow")[-1]["error"]
    project.job("slow", "CREATE OR REPLACE TABLE s.slow AS SELECT 1 AS n")
    assert deployment.materialize().success


def test_a_duckdb_resource_is_the_warehouse(project, deploy, tmp_path):
    project.job("a", "CREATE OR REPLACE TABLE s.a AS SELECT current_setting('threads') AS n")
    file = tmp_path / "elsewhere.duckdb"
    resource = DuckDBResource(database=str(file), connection_config={"threads": 1})
    with resource.get_connection() as connection:
        assert deploy(project, warehouse=resource).materialize().success
        assert connection.execute("SELECT n FROM s.a").fetchall() == [(1,)]
    assert not (project.root / "warehouse.duckdb").exists()


def test_another_kind_of_resource_is_refused(project):
    project.job("a", by_date("s.a").replace("{{ business_date }}", "current_date"))
    with pytest.raises(Refusal, match="DuckDBResource or a SnowflakeResource"):
        build_definitions(project.root, warehouse=object())
