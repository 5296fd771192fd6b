"""Corrections and restarts that once gave wrong rows, each with its right value."""

import subprocess
import tarfile

import pytest

from tests.history.shop import (
    BALANCE,
    TRIP,
    balances,
    by_date,
    day,
    deliver,
    load,
    mend,
    shop,
    total,
    trip,
)
from tests.ledger.test_formats import FORMATS
from tests.projects import Project, ran
from vault_engine.planner.state import Control
from vault_engine.warehouse.base import WarehouseError
from vault_engine.warehouse.duckdb.adapter import DuckDBSession

DAILY = "CREATE TABLE s.daily (d DATE, amount INT)"
PASSED_ON = "(amount, d) SELECT amount, business_date FROM raw.sales"


def tiers(project):
    shop(
        project,
        "CREATE SEQUENCE s.keys; CREATE TABLE s.fact (d DATE, tier TEXT, amount INT); "
        "CREATE TABLE s.tiers (id INT, tier TEXT, since DATE, until DATE, "
        "key INT DEFAULT nextval('s.keys'), loaded TIMESTAMP DEFAULT now())",
    )
    load(project, "customers")
    for number, tier in enumerate(["bronze", "silver", "gold"], 1):
        deliver(project, number, f"1,{tier}", name="customers", header="id,tier")
    project.job(
        "s/tiers",
        """
        UPDATE s.tiers t SET until = {{ business_date }} FROM raw.customers c
        WHERE t.id = c.id AND t.until IS NULL AND t.tier <> c.tier;
        INSERT INTO s.tiers (id, tier, since) SELECT id, tier, {{ business_date }}
        FROM raw.customers WHERE id NOT IN (SELECT id FROM s.tiers WHERE until IS NULL);
        """,
    )
    current = "SELECT {{ business_date }}, tier, amount FROM raw.sales JOIN s.tiers USING (id)"
    project.job("s/fact", by_date("s.fact", f"{current} WHERE until IS NULL"))
    project.cli("run", expect=0)


def test_a_dimension_that_is_only_read_keeps_its_keys_and_load_times(project):
    tiers(project)
    before = project.sql("FROM s.tiers ORDER BY since")
    deliver(project, 2, "1,20")
    assert "read as they stood, then put back: s.tiers" in project.cli("run", "--stale").out
    assert project.sql("FROM s.tiers ORDER BY since") == before
    facts = project.sql("SELECT tier, amount FROM s.fact ORDER BY d")
    assert facts == [("bronze", 1), ("silver", 20), ("gold", 100)]


def test_a_corrected_dimension_is_restated_with_all_that_is_built_on_it(project):
    tiers(project)
    deliver(project, 2, "1,gold", name="customers", header="id,tier")
    project.cli("run", "--stale", expect=0)
    history = project.sql("SELECT tier, day(since), day(until) FROM s.tiers ORDER BY since")
    assert history == [("bronze", 1, 2), ("gold", 2, None)]
    assert project.column("SELECT tier FROM s.fact ORDER BY d") == ["bronze", "gold", "gold"]
    assert set(project.dates().values()) == {"SUCCESS"}


def test_a_running_balance_is_restated_undone_and_brought_back(site):
    balances(site)
    deliver(site, 2, "1,20")
    site.cli("run", "--stale", expect=0)
    assert total(site) == [121]
    before = site.status()
    site.cli("undo", "--date", day(3), "--yes", expect=0)
    assert total(site) == [21]
    site.cli("undo", "--last", expect=0)
    assert total(site) == [121]
    assert site.status() == before


def test_a_start_from_the_top_does_not_double_a_row_with_a_null_key(project):
    shop(project, "CREATE TABLE s.m (id INT, amount INT)", days=1)
    deliver(project, 1, "1,5", ",7")
    merge = """
        MERGE INTO s.m t USING raw.sales r ON t.id = r.id
        WHEN MATCHED THEN UPDATE SET amount = r.amount
        WHEN NOT MATCHED THEN INSERT VALUES (r.id, r.amount);
        CREATE OR REPLACE TABLE s.sum AS SELECT sum(%s) FROM s.m;
    """
    project.job("s/m", merge % "misspelt")
    project.cli("run", expect=1)
    project.job("s/m", merge % "amount")
    said = project.cli("run", expect=0).out
    assert "starts from the top" in said and "Replay" not in said
    assert project.column("FROM s.sum") == [12]


def test_a_filter_on_another_date_column_reads_every_date(project):
    shop(project, DAILY, mode="by_date")
    for number, row in enumerate([f"{day(3)},10", f"{day(2)},1", f"{day(3)},1"], 1):
        deliver(project, number, row, header="shipped,amount")
    shipped = "FROM raw.sales WHERE shipped = {{ business_date }}"
    project.job(
        "s/daily", by_date("s.daily", f"SELECT {{{{ business_date }}}}, sum(amount) {shipped}")
    )
    project.cli("run", expect=0)
    deliver(project, 1, f"{day(3)},500", header="shipped,amount")
    project.cli("run", "--stale", expect=0)
    assert project.column("SELECT amount FROM s.daily ORDER BY d") == [None, 1, 501]


def test_rows_that_failed_a_blocking_check_go_with_a_skip(project):
    shop(project, DAILY)
    deliver(project, 2, "1,10", "1,10")
    check = {"name": "once", "unique": "amount", "blocking": True}
    fill = by_date("s.daily", "SELECT {{ business_date }}, amount FROM raw.sales")
    project.job("s/daily", fill, checks=[check], atomic=True)
    project.job("s/report", "CREATE OR REPLACE TABLE s.report AS SELECT sum(amount) FROM s.daily")
    project.cli("run", expect=1)
    assert "is undone" in project.cli("job", "skip", "s.daily", "--date", day(2), expect=0).out
    project.cli("run", expect=0)
    assert project.column("FROM s.report") == [101]


def test_what_was_built_on_a_job_that_is_skipped_in_a_rerun_goes_too(project):
    shop(project, f"{DAILY}; CREATE TABLE s.copy (d DATE, amount INT)", days=2, mode="by_date")
    today = "SELECT business_date, amount FROM raw.sales WHERE business_date = {{ business_date }}"
    project.job("s/daily", by_date("s.daily", today) + TRIP)
    project.job("s/copy", by_date("s.copy", "FROM s.daily WHERE d = {{ business_date }}"))
    project.cli("run", expect=0)
    trip(project, 1)
    project.cli("run", "s/daily", "--rerun", "--date", day(1), expect=1)
    project.cli("job", "skip", "s/daily", "--date", day(1), expect=0)
    project.cli("run", "--stale", expect=0)
    assert project.column("SELECT amount FROM s.daily UNION ALL SELECT amount FROM s.copy") == [
        10,
        10,
    ]
    assert project.jobs(day(1))["s/copy"] == "MISSED"


def test_undoing_the_second_writer_of_an_overwritten_table_undoes_the_first(project):
    shop(project)
    project.job("s/a", "DELETE FROM s.balance; INSERT INTO s.balance FROM raw.sales")
    project.job("s/b", "INSERT INTO s.balance SELECT 2, -amount FROM raw.sales")
    project.cli("run", expect=0)
    project.cli("undo", "s/b", "--date", day(2), "--yes", expect=0)
    assert total(project) == [1, -1]


def test_a_skip_can_keep_the_rows(project):
    shop(project)
    trip(project, 2)
    project.job("s/balance", BALANCE + TRIP)
    project.cli("run", expect=1)
    project.cli("job", "skip", "s/balance", "--date", day(2), "--keep-rows", expect=0)
    project.cli("run", expect=0)
    assert total(project) == [111]


@pytest.mark.parametrize("site", ["duckdb", "postgres"], indirect=True)
def test_a_parent_goes_back_under_its_children_and_their_key_holds_afterwards(site):
    shop(
        site,
        "CREATE TABLE s.parent (id INT PRIMARY KEY); "
        "CREATE TABLE s.child (d DATE, id INT REFERENCES s.parent (id), amount INT)",
    )
    deliver(site, 3, "3,100")
    site.job("s/parent", "INSERT INTO s.parent SELECT id FROM raw.sales EXCEPT TABLE s.parent")
    joined = "SELECT {{ business_date }}, id, amount FROM raw.sales JOIN s.parent USING (id)"
    site.job("s/child", by_date("s.child", joined))
    site.cli("run", expect=0)
    site.cli("run", "s/child", "--rerun", "--date", day(1), expect=0)
    deliver(site, 2, "2,20")
    assert "Caution" not in site.cli("run", "--stale", expect=0).out
    assert site.sql("SELECT id, amount FROM s.child ORDER BY d") == [(1, 1), (2, 20), (3, 100)]
    with pytest.raises(WarehouseError, match="foreign key"):
        site.sql("INSERT INTO s.child (id) VALUES (9)")
    assert site.sql("SELECT name FROM qvault.checkpoints WHERE digest = ''") == []


def test_a_work_table_that_a_failure_left_is_not_in_the_way(project):
    shop(project, DAILY)
    trip(project, 2)
    project.job(
        "s/daily",
        f"""CREATE TABLE s.work AS SELECT {{{{ business_date }}}}, amount FROM raw.sales; {TRIP}
        INSERT INTO s.daily FROM s.work; DROP TABLE s.work""",
    )
    project.cli("run", expect=1)
    mend(project)
    project.cli("run", "--restart", expect=0)
    assert project.column("SELECT amount FROM s.daily ORDER BY d") == [1, 10, 100]
    project.sql("CREATE TABLE s.work AS SELECT 'not ours'")
    for _ in range(2):
        assert "already exists" in project.cli("run", "--rerun", "--restart", expect=1).out
    assert project.column("FROM s.work") == ["not ours"]


def test_a_column_that_a_setup_file_adds_outlasts_a_replay_and_its_reversal(project):
    balances(project)
    project.write("setup/2.sql", "ALTER TABLE s.balance ADD COLUMN nights INT DEFAULT 0")
    counting = "UPDATE s.balance SET nights = nights + 1"
    project.job(
        "s/balance", BALANCE.replace("balance SELECT", "balance (id, total) SELECT") + counting
    )
    project.cli("run", "--changed", "--from", day(2), expect=0)
    assert project.sql("FROM s.balance") == [(1, 111, 2)]
    project.cli("undo", "--last", expect=0)
    assert project.sql("FROM s.balance") == [(1, 111, 0)]
    project.cli("run", "--changed", "--from", day(1), expect=0)
    assert project.sql("FROM s.balance") == [(1, 111, 3)]


def test_a_reversal_brings_back_a_views_definition(site):
    shop(site, days=1)
    site.job("s/v", "CREATE OR REPLACE VIEW s.v AS SELECT amount FROM raw.sales")
    site.cli("run", expect=0)
    site.job("s/v", "CREATE OR REPLACE VIEW s.v AS SELECT amount * 2 AS amount, id FROM raw.sales")
    site.cli("run", "--changed", expect=0)
    assert site.sql("SELECT * FROM s.v") == [(2, 1)]
    site.cli("undo", "--last", expect=0)
    assert site.sql("SELECT * FROM s.v") == [(1,)]


def test_changed_runs_edited_jobs_and_the_log_has_each_text_with_its_commit(project):
    git = ["git", "-C", project.root, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Begin"], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    balances(project)
    project.job("s/balance", f"-- A comment changes nothing.\n{BALANCE}")
    assert ran(project.run(changed=True)) == []
    project.job("s/balance", BALANCE.replace("+ r.amount", "+ 2 * r.amount"))
    project.cli("run", "--changed", "--from", day(2), expect=0)
    assert total(project) == [221]
    updates = [row for row in project.json("log", "s/balance", "--sql") if row["statement"] == 2]
    assert ["2 * r.amount" in row["sql"] for row in updates] == [False] * 3 + [True] * 2
    assert {row["commit"] for row in updates} == {commit}


def test_dates_of_the_earlier_release_are_refused_and_can_be_rebuilt(tmp_path):
    with tarfile.open(FORMATS / "0001-1b3673f.tar.gz") as stored:
        stored.extractall(tmp_path, filter="data")
    project = Project(tmp_path)
    project.sql("DELETE FROM faults")
    project.run(batches=("nightly",))
    project.write("in/2013-01-01.csv", "n\n4\n")
    refusal = project.cli("run", "--stale", expect=2).err
    assert "t has no checkpoint" in refusal and "an earlier release" in refusal
    assert project.column("FROM t ORDER BY 1") == [1, 2, 3, 10, 20, 30]
    project.cli("run", "--stale", "--rebuild", expect=0)
    assert project.column("FROM t ORDER BY 1") == [2, 3, 4, 20, 30, 40]


@pytest.mark.parametrize("late", [True, False])
def test_late_facts_that_the_earlier_release_let_in_are_not_doubled(project, monkeypatch, late):
    shop(project, DAILY)
    for number in (1, 2, 3):
        deliver(project, number, f"{day(1 if late and number == 2 else number)},1", header="d,n")
    project.job("s/daily", by_date("s.daily", "SELECT d, n FROM raw.sales"))
    with monkeypatch.context() as unchecked:
        unchecked.setattr("vault_engine.runner.sql_job.strayed_from", lambda *_: [])
        project.run()
    with project.vault() as vault, vault.planning.session().writing() as (_, view):
        view.state.set_control(Control.WITHOUT_HISTORY, "", view.state.counters["attempt"])
    rerun = project.cli("run", "--rerun", "--date", day(1), expect=2 if late else 0)
    assert ("s.daily has no checkpoint" in rerun.err) == late
    assert project.column("SELECT count(*) FROM s.daily") == [3]


@pytest.mark.parametrize(
    ("insert", "counted"),
    [
        ("SELECT {{ business_date }}, amount FROM raw.sales", False),
        (f"{PASSED_ON} WHERE business_date = {{{{ business_date }}}}", False),
        (PASSED_ON, True),
    ],
)
def test_rows_are_counted_only_where_the_sql_leaves_their_date_open(
    project, monkeypatch, insert, counted
):
    shop(project, DAILY, days=1, mode="by_date")
    project.job("s/daily", by_date("s.daily", insert))
    asked, query = [], DuckDBSession.query
    monkeypatch.setattr(DuckDBSession, "query", lambda *a: asked.append(a[1]) or query(*a))
    assert project.run().exit_status == 0
    assert any(sql.startswith("SELECT count(*) FROM s.daily") for sql in asked) == counted


def test_the_business_date_in_another_column_proves_nothing(project):
    shop(project, "CREATE TABLE s.daily (loaded DATE, d DATE)", days=2)
    late = f"SELECT {{{{ business_date }}}}, DATE '{day(1)}' FROM raw.sales"
    project.job("s/daily", by_date("s.daily", late))
    project.cli("run", expect=0)
    project.cli("run", "--rerun", expect=0)
    assert project.column("SELECT day(loaded) FROM s.daily ORDER BY 1") == [1, 2]


def test_without_a_calendar_a_comparison_with_the_last_delivery_can_be_done_over(project):
    project.configure()
    project.write("setup/1.sql", "CREATE SCHEMA s; CREATE TABLE s.seen (n INT)")
    project.yaml_job("raw", load="in.csv", target="raw.n", settle="0s")
    news = "CREATE OR REPLACE TABLE s.news AS FROM raw.n EXCEPT FROM s.seen"
    project.job("news", news, sources={"s.seen": "ignore"})
    project.job("seen", "INSERT INTO s.seen FROM s.news")
    for rows in ("n\n1\n", "n\n1\n2\n"):
        project.write("in.csv", rows)
        project.cli("run", expect=0)
    for _ in range(2):
        project.cli("run", "news", "--rerun", expect=0)
        project.cli("run", expect=0)
        assert project.column("FROM s.news") == [2]
        assert project.column("FROM s.seen ORDER BY n") == [1, 2]
