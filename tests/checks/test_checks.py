import pytest

from tests.hub.test_table_messages import tables as announced
from tests.projects import ran
from vault_engine.reports.checks import checks_after, checks_of, latest_checks

POSITIVE = {"name": "positive", "sql": "select * from s.a where n < 0;", "blocking": True}
ROWS = "(values (1, 'x'), (1, 'y'), (null, 'z'), (null, 'z')) as v(id, kind)"


def results(project):
    with project.vault() as vault:
        return checks_after(vault.ledger, 0)


def outcomes(project):
    return {r.finding.name: (r.finding.status, r.finding.message) for r in results(project)}


def test_each_kind_of_check_and_a_warning_holds_nothing_back(project):
    checks = [
        {"name": "enough", "min_rows": 4},
        {"name": "few", "min_rows": 5},
        {"name": "nulls", "not_null": ["ID", "kind"]},
        {"name": "key", "unique": "id"},
        {"name": "pair", "unique": ["id", "kind"]},
        {"name": "narrow", "not_null": "id", "where": "kind like '%x%' -- a note"},
        {"name": "query", "sql": "select * from s.a where kind = 'z' -- a note"},
    ]
    project.job("s/a", f"create table s.a as select * from {ROWS}", checks=checks)
    project.job("s/b", "create table s.b as select * from s.a")
    assert "the check few failed" in project.cli("run", expect=0).text
    assert outcomes(project) == {
        "enough": ("PASSED", "Looked at 4 rows."),
        "few": ("FAILED", "s.a has 4 rows, and needs 5."),
        "nulls": ("FAILED", "s.a.ID is null in 2 rows."),
        "key": ("FAILED", "2 rows of s.a share their (id)."),
        "pair": ("PASSED", "Looked at 4 rows."),
        "narrow": ("PASSED", "Looked at 1 row."),
        "query": ("FAILED", "its query found 2 rows."),
    }


@pytest.mark.parametrize(
    "clear",
    [
        "delete from s.a where d = {{ business_date }}",
        "delete from s.a as t where t.d >= {{ business_date }} and t.d < {{ business_date }} + 1",
        "use s; delete from a where d = {{ business_date }} returning d",
        "delete from s.a using (select 1 as one) as u where a.d = {{ business_date }}",
        "set variable day = {{ business_date }}; delete from s.a where d = getvariable('day')",
    ],
)
def test_on_a_by_date_table_only_the_dates_rows_count(project, clear):
    project.daily(2)
    project.write("setup/1.sql", "create table s.a (d date)")
    add = "insert into s.a select {{ business_date }} where {{ business_date }} = '2013-01-01'"
    project.job("s/a", f"{clear};\n{add}", by_date=True, checks=[{"name": "n", "min_rows": 1}])
    project.run()
    found = [(r.business_date, r.finding.status, r.finding.rows) for r in results(project)]
    assert found == [("2013-01-01", "PASSED", 1), ("2013-01-02", "FAILED", 0)]


def test_a_by_date_load_is_checked_by_date_and_context(project):
    project.daily(2, {"context": {"region": ["a", "b"]}})
    checks = [{"name": "key", "unique": "id", "blocking": True}]
    project.yaml_job("raw/f", load="f.csv", target="raw.f", mode="by_date", checks=checks)
    project.write("f.csv", "id\n1\n2\n")
    assert project.run().exit_status == 0
    assert [r.finding.rows for r in results(project)] == [2] * 4


@pytest.mark.parametrize("column", ["amuont", "user", 'x"; drop table s.a; --'])
def test_a_missing_column_is_named_and_a_blocking_check_that_cannot_run_blocks(project, column):
    checks = [{"name": "filled", "not_null": column, "blocking": True}]
    project.job("s/a", "create table s.a as select 1 as amount", checks=checks)
    project.job("s/b", "create table s.b as select * from s.a")
    text = project.cli("run", expect=1).text
    assert "the check filled could not run" in text
    assert column[:2] in outcomes(project)["filled"][1]
    assert project.jobs() == {"s/a": "FAILED", "s/b": "WAITING"}
    assert project.column("select amount from s.a") == [1]


def copy_of_a_bad_source(project, sql, **settings):
    project.daily(1)
    project.write("setup/1.sql", "create table s.src as select -1 as n; create table s.a (n int)")
    project.job("s/a", sql, checks=[POSITIVE], **settings)
    project.job("s/b", "create or replace table s.b as select * from s.a")
    assert ran(project.run()) == []


def test_no_message_announces_a_table_until_it_passes(project):
    copy_of_a_bad_source(project, "create or replace table s.a as select * from s.src")
    assert announced(project) == []
    project.sql("update s.a set n = 7")
    project.run()
    assert announced(project) == [("a", "2013-01-01"), ("b", "2013-01-01")]


def test_a_repair_by_hand_is_kept(project):
    copy_of_a_bad_source(project, "create or replace table s.a as select * from s.src")
    project.sql("update s.a set n = 7")
    assert project.run().exit_status == 0
    assert project.column("select n from s.b") == [7]


def test_a_repeatable_job_starts_again_for_a_source_mended_by_hand(project):
    copy_of_a_bad_source(project, "delete from s.a; insert into s.a select * from s.src")
    assert project.run().exit_status == 1
    project.sql("update s.src set n = 5")
    assert project.run().exit_status == 0
    assert project.column("select n from s.b") == [5]
    assert [r.finding.status for r in results(project)] == ["FAILED", "FAILED", "PASSED"]
    with project.vault() as vault:
        assert [r.finding.status for r in latest_checks(vault.ledger, "s/a")] == ["PASSED"]


@pytest.mark.parametrize("history", [0, 14])
def test_a_job_that_is_not_repeatable_is_never_doubled(project, history):
    copy_of_a_bad_source(project, "insert into s.a select * from s.src", history=history)
    assert ("only checks again" in project.run().failures[0].note) == (not history)
    assert project.column("select n from s.a") == [-1]
    project.cli("job", "resolve", "s/a", "--done", expect=0)
    assert ran(project.run()) == [("s/b", "2013-01-01")]


def test_results_are_in_the_ledger_when_the_job_is_announced_and_the_feed_pages(project):
    project.daily(3)
    checks = [{"name": "one", "min_rows": 1}, {"name": "two", "min_rows": 2}]
    project.job("s/a", "create or replace table s.a as select 1", checks=checks)
    seen = []
    with project.vault() as vault:

        def listen(event):
            if attempt := getattr(event, "attempt", None):
                seen.extend(checks_of(vault.ledger, [attempt.id]))

        vault.run(listener=listen)
        first = checks_after(vault.ledger, 0, limit=2)
        assert (len(first), len(seen)) == (4, 6)
        assert first + checks_after(vault.ledger, first[-1].position) == seen


def test_a_timeout_stops_a_check(project):
    slow = {"name": "slow", "sql": "select * from range(9000000000000) where hash(range) = 1"}
    project.job(
        "s/a", "create table s.a as select 1", timeout="3s", checks=[slow | {"blocking": True}]
    )
    assert "`timeout`" in project.run().failures[0].note


def checked_on(project, **settings):
    kpis = {"six": {"jobs": "s/a", "finish_by": "06:00"}}
    project.daily(2, kpis=kpis, slas={"morning": {"kpis": "six"}}, **settings)
    project.write("setup/1.sql", "create table s.a (d date, id int, kind varchar)")
    checks = [
        {"name": "rows", "min_rows": 5},
        {"name": "key", "unique": "id", "not_null": "kind"},
        {"name": "missing", "not_null": "nowhere"},
        {"name": "query", "sql": "select * from s.a where kind like '%q%'"},
    ]
    sql = "delete from s.a where d = {{ business_date }};"
    sql += "insert into s.a select {{ business_date }}, id, kind from " + ROWS
    project.job("s/a", sql, checks=checks)
    project.cli("run", expect=0)
    found = outcomes(project)
    assert found["rows"] == ("FAILED", "s.a has 4 rows, and needs 5.")
    assert found["key"] == ("FAILED", "2 rows of s.a share their (id).")
    assert (found["missing"][0], found["query"][0]) == ("ERROR", "PASSED")
    assert "nowhere" in found["missing"][1].lower()


def test_on_postgresql_with_its_ledger(project, postgres, mailbox):
    url = postgres.new_database()
    warehouse = {"type": "postgres", "url": url}
    checked_on(project, warehouse=warehouse, ledger={"url": url}, notify=[mailbox.url])
    assert mailbox.titles == ["Catch-up: 2 late"]
    assert [sla["status"] for sla in project.json("forecast")["slas"]] == ["MISSED"] * 2
    assert project.json("plan")["critical_path_seconds"] != 1


def test_on_fakesnow(project, fakesnow):
    checked_on(project, warehouse=fakesnow.new_warehouse())
