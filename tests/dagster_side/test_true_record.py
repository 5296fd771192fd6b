"""Dagster's colours and verdicts against the ledger's, whoever ran the work."""

import random

import dagster as dg
import pytest
import yaml
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill
from dagster._core.storage.tags import RESUME_RETRY_TAG
from dagster.components.scaffold.scaffold import get_scaffolder

from tests.dagster_side.deployment import (
    Deployment,
    break_middle,
    by_date,
    chain,
    failure,
    is_running,
    key,
)
from tests.planner.bad_week import seeds
from tests.planner.builders import file_job, send, table_job
from tests.projects import wait_until
from vault_assets import QueryVaultComponent, bridge, build_definitions
from vault_engine.app.orchestration import read_records
from vault_engine.common.errors import ProjectError
from vault_engine.reports.checks import checks_of
from vault_resources.dagster_storage import latest_evaluation

DAYS = ("2013-01-01", "2013-01-02", "2013-01-03")
WHOLE = (DAYS[0], DAYS[-1])
CHECKED = {"checks": [{"name": "some", "sql": "SELECT * FROM s.bad"}]}
CHECK_OF_B = dg.AssetCheckKey(key("s.b"), "some")


def agree(deployment):
    deployment.tick("sync")
    deployment.assert_grid_agrees_with_status()


class Story:
    """What may befall a project. Each step takes a date."""

    def __init__(self, project, deployment, rng):
        self.project, self.deployment, self.rng = project, deployment, rng

    def run(self, day):
        self.project.cli("run")

    def rerun(self, day):
        self.project.cli("run", f"s/{self.rng.choice('abc')}+", "--date", day, "--rerun")

    def undo(self, day):
        self.project.cli("undo", f"s/{self.rng.choice('abc')}", "--date", day, "--yes")

    def skip(self, day):
        self.project.cli("job", "skip", "s/b", "--date", day)

    def backfill(self, day):
        self.deployment.materialize(span=(day, DAYS[-1]))

    def terminate(self, day):
        self._hang(day)
        operator = self.deployment.terminate_when(lambda: is_running(self.project, "s/b", day))
        result = self.deployment.materialize(span=WHOLE)
        operator.join()
        assert result.dagster_run.status is dg.DagsterRunStatus.CANCELED

    def kill(self, day):
        self._hang(day)
        with self.project.start("run", "--from", day, "--rerun", "--dagster") as process:
            try:
                wait_until(lambda: is_running(self.project, "s/b", day))
            finally:
                process.kill()

    def _hang(self, day):
        break_middle(self.project, None, **CHECKED)
        self.project.cli("run", expect=0)
        break_middle(self.project, day, hangs=True, **CHECKED)


def assert_verdicts_agree(deployment):
    with deployment.project.vault() as vault, read_records(vault) as records:
        for day in DAYS:
            cells = records.cells_on_date("nightly", day, "", ["s/b"])
            done = [records.last_attempt(c).id for c in cells if c.status in ("SUCCESS", "STALE")]
            wanted = [each.finding.status == "PASSED" for each in checks_of(vault.ledger, done)]
            shown = latest_evaluation(deployment.instance, CHECK_OF_B, day)
            if wanted:
                assert [shown.passed] == wanted
            elif day not in deployment.grid("s.b"):
                assert shown is None


@pytest.mark.parametrize("seed", seeds("0:2"))
def test_colours_and_verdicts_agree_after_each_step_of_a_random_story(project, deploy, seed):
    rng = random.Random(seed)
    chain(project)
    project.write("setup/u.sql", "CREATE TABLE s.bad (x INT)")
    project.run()
    story = Story(project, deploy(project), rng)
    usual = [story.run, story.rerun, story.undo, story.skip, story.backfill]
    steps = [*usual, rng.choice(usual), story.kill if seed % 2 else story.terminate]
    for step in rng.sample(steps, len(steps)):
        break_middle(project, rng.choice((None, None, *DAYS)), **CHECKED)
        project.sql(rng.choice(("INSERT INTO s.bad VALUES (1)", "DELETE FROM s.bad")))
        step(rng.choice(DAYS))
        agree(story.deployment)
        assert_verdicts_agree(story.deployment)


def test_a_table_shows_its_rows_and_its_stale_dates(project, deploy):
    project.daily(2)
    file_job(project, "a", [1, 2])
    table_job(project, "b", "a")
    project.run()
    deployment = deploy(project)
    deployment.tick("sync")
    assert deployment.observed("main.b") == {"dagster/row_count": 2}
    columns = deployment.graph.get(key("main.b")).metadata["dagster/column_schema"].columns
    described = project.sql("DESCRIBE b")
    assert [(each.name, each.type) for each in columns] == [row[:2] for row in described]
    send(project, "a", 1, 5)
    project.run()
    deployment.tick("sync")
    assert "built on a" in deployment.observed("main.b", DAYS[0])["stale"]
    assert deployment.observed("main.b")["stale"].startswith(f"{DAYS[0]}: ")
    assert "built on main.a" in failure(deployment.materialize("main.b", date=DAYS[0]))
    project.cli("run", "--stale", expect=0)
    project.cli("undo", "b", "--date", DAYS[1], "--yes", expect=0)
    deployment.tick("sync")
    assert deployment.observed("main.b") == {"dagster/row_count": 1}


def test_a_failure_and_an_undo_outside_dagster_and_a_new_job(project, deploy):
    chain(project, fails_on=DAYS[1])
    project.run()
    deployment = deploy(project)
    agree(deployment)
    assert deployment.grid("s.b") == {DAYS[0]: "green", DAYS[1]: "red"}
    break_middle(project, None)
    project.run()
    project.job("s/new", "CREATE OR REPLACE TABLE s.new AS SELECT 1 x")
    project.run()
    project.cli("undo", "s/b", "--date", DAYS[2], "--yes", expect=0)
    deployment = Deployment(project, deployment.instance)
    agree(deployment)
    assert deployment.grid("s.c") == dict.fromkeys(DAYS[:2], "green")
    assert deployment.grid("s.new")[DAYS[0]] == "green"
    project.cli("undo", "--last", expect=0)
    agree(deployment)
    assert deployment.tick("sync") == "Dagster has all that the ledger has."


def test_the_latest_verdict_stands_and_one_that_fails_is_sent_again(project, deploy, monkeypatch):
    chain(project, **CHECKED)
    project.write("setup/u.sql", "CREATE TABLE s.bad (x INT)")
    project.run()
    deployment = deploy(project)

    def passed():
        check = dg.AssetCheckKey(key("s.a"), "some")
        return latest_evaluation(deployment.instance, check, DAYS[2]).passed

    agree(deployment)
    assert passed()
    project.sql("INSERT INTO s.bad VALUES (1)")
    project.run("s/a+", date=DAYS[2], rerun=True)
    with monkeypatch.context() as patch, pytest.raises(dg.Failure, match="did not take"):
        patch.setattr(bridge, "report_checks", lambda *_: 1 / 0)
        deployment.tick("sync")
    assert len(deployment.materializations("s.c")) == 4
    agree(deployment)
    assert not passed()


def test_a_check_that_a_failed_backfill_never_reached_has_no_verdict(project, deploy):
    chain(project, fails_on=DAYS[1])
    select = "SELECT d FROM s.b WHERE d = {{ business_date }}"
    project.job(
        "s/c",
        by_date("s.c", select),
        checks=[{"name": "some", "not_null": ["d"], "blocking": True}],
    )
    deployment = deploy(project)
    assert not deployment.materialize(span=WHOLE).success
    agree(deployment)
    check = dg.AssetCheckKey(key("s.c"), "some")
    history = deployment.instance.event_log_storage.get_asset_check_execution_history(check, 10)
    assert [(each.partition, each.status.value) for each in history] == [(DAYS[0], "SUCCEEDED")]
    assert deployment.graph.get(check).blocking


def test_re_executing_a_failed_backfill_finishes_what_is_left(project, deploy):
    chain(project)
    project.run()
    break_middle(project, DAYS[1])
    deployment = deploy(project)
    failed, instance = deployment.materialize(span=WHOLE).dagster_run, deployment.instance
    agree(deployment)
    plan = instance.get_execution_plan_snapshot(failed.execution_plan_snapshot_id)
    left, _ = instance.run_domain.get_keys_to_reexecute(failed.run_id, plan)
    assert left >= {key("s.b"), key("s.c")}
    break_middle(project, None)
    before = len(project.log())
    for _ in range(2):
        again = deployment.re_execute(failed, {RESUME_RETRY_TAG: "true"})
        assert again.success
        assert {row["business_date"] for row in project.log()[before:]} == {*DAYS[1:]}
        assert len(project.log()) - before <= 12
    assert set(project.dates().values()) == {"SUCCESS"}
    agree(deployment)


def test_each_run_of_a_re_executed_backfill_succeeds_in_any_order(project, deploy):
    chain(project)
    # With no filter on the date, s/a may not go on to the next one until s/b has read it.
    project.job("s/b", by_date("s.b", "SELECT if(count(*) = 2, error('bad'), max(d)) FROM s.a"))
    deployment = deploy(project)
    assert not deployment.materialize(span=WHOLE).success
    project.job("s/b", by_date("s.b", "SELECT max(d) FROM s.a"))
    assert project.jobs(DAYS[2])["s/a"] == "WAITING"
    tables = [key(f"s.{name}") for name in "abc"]
    for name, status in (("old", "COMPLETED_FAILED"), ("new", "REQUESTED")):
        backfill = PartitionBackfill(
            name, BulkActionStatus(status), False, {}, 0.0, asset_selection=tables
        )
        deployment.instance.add_backfill(backfill)
    tags = {"dagster/backfill": "new", "dagster/parent_backfill_id": "old"}
    for part, day in ((["s.a"], DAYS[2]), (["s.b", "s.c"], DAYS[1]), (["s.b", "s.c"], DAYS[2])):
        assert deployment.materialize(*part, date=day, tags=dict(tags)).success
    assert project.column("SELECT d::text FROM s.c ORDER BY d") == list(DAYS)
    agree(deployment)


def test_the_definitions_reload_once_a_loads_columns_are_known(project, deploy):
    project.daily(1)
    file_job(project, "a", [1])
    deployment = deploy(project)
    assert "as it stands" in deployment.tick("definitions")
    project.run()
    assert "being reloaded" in deployment.tick("definitions")
    deployment = deploy(project)
    assert deployment.graph.get(key("main.a")).metadata["dagster/column_schema"].columns
    assert "as it stands" in deployment.tick("definitions")


def test_a_broken_project_keeps_its_graph_and_sensors_and_recovers(project, deploy):
    chain(project)
    sound = deploy(project, keep_last_good=True)
    project.job("s/a", by_date("s.a"), retrys=2)
    with pytest.raises(ProjectError):
        build_definitions(project.root)
    broken = Deployment(project, sound.instance, keep_last_good=True)
    problems = key("qvault.problems")
    assert broken.graph.get_all_asset_keys() == {*sound.graph.get_all_asset_keys(), problems}
    assert "retrys" in broken.graph.get(problems).description
    assert "retrys" in broken.tick()
    project.job("s/a", by_date("s.a"))
    assert "being reloaded" in broken.tick("definitions")
    assert broken.catch_up().success


def test_two_components_stand_beside_a_teams_own_assets(project, demo):
    project.configure()
    project.job("total", "CREATE OR REPLACE TABLE mart.total AS SELECT sum(n) FROM raw.orders")

    @dg.asset(key=key("raw.orders"))
    def orders():
        project.sql("CREATE SCHEMA raw; CREATE TABLE raw.orders AS SELECT 7 n")

    @dg.asset(deps=[key("shop.mart.total")])
    def report():
        seen.extend(project.column("FROM mart.total"))

    parts = [
        _component(folder, prefix)
        for folder, prefix in ((project.root, "shop"), (demo.root, "air/side"))
    ]
    definitions = dg.Definitions.merge(*parts, dg.Definitions(assets=[orders, report]))
    dg.Definitions.validate_loadable(definitions)
    assert key("air.side.fact.flights") in definitions.resolve_asset_graph().get_all_asset_keys()
    seen = []
    result = definitions.resolve_implicit_global_asset_job_def().execute_in_process(
        asset_selection=[orders.key, key("shop.mart.total"), report.key]
    )
    assert result.success
    assert seen == [7]


def test_the_scaffold_names_the_project_as_seen_from_its_own_folder(project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "defs" / "shop").mkdir(parents=True)
    scaffolder = get_scaffolder(QueryVaultComponent)
    options = scaffolder.get_scaffold_params()(project_dir="project", key_prefix="shop")
    scaffolder.scaffold(dg.ScaffoldRequest("Vault", folder, "yaml", tmp_path, options))
    written = yaml.safe_load((folder / "defs.yaml").read_text())["attributes"]
    assert written == {"project_dir": "../../project", "key_prefix": "shop"}


def _component(folder, prefix):
    component = QueryVaultComponent(project_dir=str(folder), key_prefix=prefix)
    return component.build_defs(dg.ComponentTree.for_test().load_context)
