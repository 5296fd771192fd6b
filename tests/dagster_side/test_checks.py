import logging

import dagster as dg

from tests.dagster_side.deployment import chain, key


def results(deployment, asset, name):
    """Oldest first."""
    storage = deployment.instance.event_log_storage
    records = storage.get_asset_check_execution_history(dg.AssetCheckKey(key(asset), name), 100)
    return [record.evaluation for record in reversed(records) if record.status.value != "PLANNED"]


def verdicts(evaluations):
    return [(e.partition, "pass" if e.passed else e.severity.value) for e in evaluations]


def checked_chain(project):
    early = {"name": "only day-1", "sql": "SELECT * FROM s.a WHERE d = '2013-01-02'"}
    late = {"name": "not_late", "sql": "SELECT * FROM s.a WHERE d > '2013-01-02'", "blocking": True}
    chain(project, checks=[early, late])


def assert_checked(deployment):
    assert verdicts(results(deployment, "s.a", "only_day_1"))[:2] == [
        ("2013-01-01", "pass"),
        ("2013-01-02", "WARN"),
    ]
    blocking = results(deployment, "s.a", "not_late")
    assert verdicts(blocking) == [
        ("2013-01-01", "pass"),
        ("2013-01-02", "pass"),
        ("2013-01-03", "ERROR"),
    ]
    assert blocking[0].target_materialization_data
    assert "2013-01-03" not in deployment.grid("s.b")


def test_data_checks_are_reported_for_each_partition(project, deploy):
    checked_chain(project)
    deployment = deploy(project)
    good = deployment.materialize(date="2013-01-01")
    assert not [e for e in deployment.instance.all_logs(good.run_id) if e.level >= logging.WARNING]
    assert not deployment.materialize(span=("2013-01-02", "2013-01-03")).success
    deployment.tick("sync")
    assert_checked(deployment)
    deployment.assert_grid_agrees_with_status()


def test_sync_reports_the_checks_of_an_outside_run(project, deploy):
    checked_chain(project)
    project.run()
    deployment = deploy(project)
    deployment.tick("sync")
    assert_checked(deployment)


def test_a_check_may_be_named_like_the_end_of_another_table(project, deploy):
    project.job(
        "a", "CREATE OR REPLACE TABLE s.a AS SELECT 1 AS n", checks=[{"name": "b", "min_rows": 1}]
    )
    project.job("ab", "CREATE OR REPLACE TABLE s.a_b AS SELECT 1 AS n")
    result = deploy(project).materialize()
    assert [each.passed for each in result.get_asset_check_evaluations()] == [True]


def test_a_deadline_is_missed_by_the_clock_though_nothing_ran(project, deploy):
    chain(project, 2, flags=["go"])
    kpis = {"by six": {"jobs": ["s.c"], "finish_by": "06:00"}}
    project.daily(2, kpis=kpis, slas={"morning": {"kpis": ["by six"]}})
    project.set_time("2013-01-02T06:01+00:00")
    deployment = deploy(project)
    assert deployment.graph.get(key("kpi.by_six")).parent_keys == {key("s.c")}
    assert deployment.graph.get(key("sla.morning")).is_external
    for _ in range(3):
        assert "by six 2013-01-01 is MISSED" in deployment.tick("deadlines")
    for asset in ("kpi.by_six", "sla.morning"):
        (missed,) = (
            e for e in results(deployment, asset, "on_time") if e.partition == "2013-01-01"
        )
        assert verdicts([missed]) == [("2013-01-01", "ERROR")]
        assert "flag go" in missed.description
    assert deployment.instance.get_runs_count() == 0


def test_a_deadline_at_risk_is_then_missed(project, deploy):
    chain(project, 1, flags=["go"], estimate="2h")
    project.daily(1, kpis={"six": {"jobs": ["s.c"], "finish_by": "06:00"}})
    deployment = deploy(project)
    for hour, severity in (("05", "WARN"), ("07", "ERROR")):
        project.set_time(f"2013-01-02T{hour}:00+00:00")
        deployment.tick("deadlines")
        assert verdicts(results(deployment, "kpi.six", "on_time")) == [("2013-01-01", severity)]


def test_a_deadline_that_is_met_passes_and_can_be_judged_by_hand(project, deploy):
    chain(project, 1)
    project.daily(1, kpis={"six": {"jobs": ["s.c"], "finish_by": "06:00"}})
    project.set_time("2013-01-02T01:00+00:00")
    deployment = deploy(project)
    deployment.catch_up()
    assert deployment.tick("deadlines") == "No KPI is at risk or missed."
    assert verdicts(results(deployment, "kpi.six", "on_time")) == [("2013-01-01", "pass")]
    result = deployment.materialize(date="2013-01-01")
    assert verdicts(result.get_asset_check_evaluations()) == [("2013-01-01", "pass")]


def test_rows_that_were_held_back_fail_their_check_and_materialize_nothing(project, deploy):
    checks = [{"name": "filled", "not_null": "n", "blocking": True}]
    project.job("a", "CREATE TABLE s.a AS SELECT NULL AS n", publish="after_checks", checks=checks)
    deployment = deploy(project)
    assert not deployment.materialize().success
    [evaluation] = results(deployment, "s.a", "filled")
    assert (evaluation.passed, evaluation.metadata["published"].value) == (False, False)
    assert deployment.instance.get_latest_materialization_event(key("s.a")) is None
