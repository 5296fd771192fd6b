"""`publish: after_checks`: a job and its blocking checks are one transaction."""

import json
from functools import partial

import pytest

from tests.checks.test_checks import announced, outcomes
from tests.projects import ran
from tests.servers import postgres_rows
from vault_engine.checks import checker, rejected_rows
from vault_engine.warehouse.base import Purpose
from vault_engine.warehouse.opening import open_warehouse

POSITIVE = {"name": "positive", "sql": "select * from s.a where n < 0", "blocking": True}
KEY = {"name": "key", "unique": "id", "not_null": "n", "blocking": True}
APPEND = "insert into s.a select * from s.src"
SETUP = """
    create table s.src (id int, n int); create table s.a (id int, n int);
    insert into s.a values (0, 0); insert into s.src values (1, -1), (2, 2)
"""


def guarded(project, sql=APPEND, checks=(POSITIVE,), days=1, job=None, **settings):
    project.daily(days, **settings)
    project.write("setup/1.sql", SETUP)
    project.job("s/a", sql, publish="after_checks", checks=list(checks), **(job or {}))


def query(project, sql):
    """As any other reader of the project's warehouse."""
    with project.vault() as vault:
        warehouse = open_warehouse(vault.project, print)
        try:
            with warehouse.session(Purpose("reader")) as session:
                return session.query(sql)
        finally:
            warehouse.close()


def kept(project, note):
    """Follows the failure's advice."""
    rows = query(project, note.rpartition("offending rows: ")[2])
    found = ((name, {k.lower(): v for k, v in json.loads(row).items()}) for name, row in rows)
    return sorted(found, key=str)


@pytest.fixture(params=["duckdb", "postgres", "snowflake"])
def warehouse(request):
    if request.param == "duckdb":
        yield {"type": "duckdb"}
    elif request.param == "postgres":
        yield {"type": "postgres", "url": request.getfixturevalue("postgres").new_database()}
    else:
        yield request.getfixturevalue("fakesnow").new_warehouse()


def test_bad_rows_are_never_published_and_are_kept_until_the_job_passes(project, warehouse):
    opening = "set least_id = 0;" if warehouse["type"] == "snowflake" else ""
    sql = f"{opening} delete from s.a where id = 0; {APPEND}; insert into s.a values (2, 3)"
    guarded(project, sql, [POSITIVE, KEY, {"name": "many", "min_rows": 9}], warehouse=warehouse)
    filled = {"name": "filled", "not_null": "n", "blocking": True}
    project.yaml_job("s/f", load="f.csv", target="s.f", publish="after_checks", checks=[filled])
    project.write("f.csv", "id,n\n1,1\n")
    project.job("s/b", "create table s.b as select * from s.a")
    [failure] = project.run().failures
    assert failure.note.startswith(
        "the check positive failed: its query found 1 row. the check key"
    )
    assert query(project, "select * from s.a") == [(0, 0)]
    assert kept(project, failure.note) == [
        ("key", {"id": 2, "n": 2}),
        ("key", {"id": 2, "n": 3}),
        ("positive", {"id": 1, "n": -1}),
    ]

    query(project, "delete from s.src")
    project.write("f.csv", "id,n\n5,5\n6,\n")
    [failure] = project.run(stale=True).failures or project.run().failures
    assert (failure.job, query(project, "select * from s.f")) == ("s/f", [(1, 1)])
    assert kept(project, failure.note) == [("filled", {"id": 6, "n": None})]

    project.write("f.csv", "id,n\n5,5\n")
    assert project.run().exit_status == 0
    assert query(project, "select * from s.b") == [(2, 3)]
    assert query(project, "select * from s.f") == [(5, 5)]
    assert query(project, "select * from qvault.rejected_rows") == []
    assert outcomes(project)["many"][0] == "FAILED"


def test_on_postgresql_no_reader_sees_rows_while_they_are_checked(project, postgres, monkeypatch):
    url, seen, run = postgres.new_database(), [], checker.Checker.run
    broken = {"name": "broken", "sql": "select 1 / (n - 2) from s.a where 1 / (n - 2) = 1"}
    checks = [POSITIVE, broken | {"blocking": True}, KEY]
    guarded(project, checks=checks, warehouse={"type": "postgres", "url": url})
    look = partial(postgres_rows, url, "select * from s.a")
    monkeypatch.setattr(checker.Checker, "run", lambda *a: seen.append(look()) or run(*a))
    [failure] = project.run().failures
    assert seen == [[(0, 0)]] * 2
    assert "the check broken could not run: division by zero" in failure.note
    assert kept(project, failure.note) == [("positive", {"id": 1, "n": -1})]


def test_retries_start_from_the_top_and_replace_what_was_kept(project):
    guarded(project, job={"retries": 1, "retry_delay": "0s"})
    project.run()
    assert [row["status"] for row in project.log()] == ["FAILED", "FAILED"]
    assert project.column("select attempt from qvault.rejected_rows") == [2]
    assert announced(project) == []
    project.sql("update s.src set n = 1 where id = 1")
    assert project.run().exit_status == 0
    assert project.column("select id from s.a order by id") == [0, 1, 2]


def test_a_table_that_the_job_rebuilds_stays_and_its_temporary_tables_can_be_checked(project):
    sql = """
        load json; create temp table t as from s.src;
        begin; create or replace table s.a as select *, 'it''s' as more from t; commit
    """
    guarded(
        project, sql, [POSITIVE | {"sql": "select a.* from s.a join t using (id, n) where n < 0"}]
    )
    assert kept(project, project.run().failures[0].note)[0][1]["more"] == "it's"
    assert project.sql("from s.a") == [(0, 0)]


def test_a_file_that_was_held_back_is_appended_once_it_is_mended(project):
    project.yaml_job(
        "s/f", load="f*.csv", target="s.f", mode="append", publish="after_checks", checks=[KEY]
    )
    project.write("f1.csv", "id,n\n1,1\n1,2\n")
    assert project.run().exit_status == 1
    project.write("f1.csv", "id,n\n1,1\n22,2\n")
    assert project.run().exit_status == 0
    assert project.column("select id from s.f order by id") == [1, 22]


def test_each_context_is_judged_and_kept_apart(project):
    sql = (
        "delete from s.a where id = {{ context.id }}::int;"
        "insert into s.a select * from s.src where id = {{ context.id }}::int"
    )
    guarded(project, sql, batch={"context": {"id": ["1", "2"]}})
    project.run()
    assert project.column("select id from s.a order by id") == [0, 2]
    assert project.sql("select context, check_name from qvault.rejected_rows") == [
        ("id=1", "positive")
    ]


def test_a_skipped_date_leaves_good_data_for_optional_readers_and_its_rows_age_out(project):
    guarded(project, days=2)
    project.job("s/b", "create or replace table s.b as from s.a", sources={"s.a": "optional"})
    project.run()
    project.cli("job", "skip", "s/a", "--date", "2013-01-01", expect=0)
    project.run()
    assert project.jobs("2013-01-01") == {"s/a": "MISSED", "s/b": "SUCCESS"}
    dates = "select period from qvault.rejected_rows order by 1"
    assert project.column(dates) == ["2013-01-01", "2013-01-02"]
    project.sql("update qvault.rejected_rows set rejected_at = rejected_at - interval 31 day")
    project.run()
    assert project.column(dates) == ["2013-01-02"]


def test_recording_it_as_done_says_that_the_rows_stay_out(project):
    guarded(project)
    project.job("s/b", "create table s.b as from s.a")
    assert "resolve" not in project.run().failures[0].note
    assert "were not written" in project.cli("job", "resolve", "s/a", "--done", expect=0).out
    assert ran(project.run()) == [("s/b", "2013-01-01")]
    assert project.sql("from s.b") == [(0, 0)]


def test_only_so_many_rows_are_kept(project):
    guarded(project, "insert into s.a select range, -1 from range(1500)")
    assert "1,500 rows" in project.run().failures[0].note
    assert project.column("select count(*) from qvault.rejected_rows") == [rejected_rows.MOST]


def test_a_crash_during_the_checks_publishes_nothing(project, monkeypatch):
    guarded(project, checks=[KEY])
    with monkeypatch.context() as patched:
        patched.setattr(checker.Checker, "run", lambda *_: 1 / 0)
        assert project.run().exit_status == 1
    assert project.sql("from s.a") == [(0, 0)]
    assert project.run().exit_status == 0
    assert project.column("select count(*) from s.a") == [3]


def test_what_might_write_to_an_attached_database_is_refused_before_it_runs(project):
    other = project.root / "other.duckdb"
    guarded(
        project,
        f"attach '{other}' as other; {APPEND}; call pragma_version()",
        [KEY],
        job={"sources": []},
    )
    assert "cannot wait for the checks" in project.run().failures[0].note
    assert project.sql("from s.a") == [(0, 0)]


SNOWFLAKE = {
    "type": "snowflake",
    "account": "a",
    "database": "d",
    "user": "u",
    "password": "pw123456",
}
POSTGRES = {"type": "postgres", "url": "postgresql://u@localhost/d"}


@pytest.mark.parametrize(
    ("kind", "statement", "says"),
    [
        ({}, "begin; delete from s.a; rollback", "statement 4 is a ROLLBACK"),
        ({}, "checkpoint", "cannot run in a transaction on DuckDB"),
        ({}, "copy s.a to 'out.csv'", "writes a file"),
        ({}, "insert into other.s.a values (1)", "another database"),
        (POSTGRES, "create unique index concurrently i on s.a (id)", "on PostgreSQL"),
        (POSTGRES, "\n-- switch: off\nvacuum s.a", "on PostgreSQL"),
        (SNOWFLAKE, "create temporary table t as select 1 as n", "is DDL, at which Snowflake"),
        (SNOWFLAKE, "call p()", "may run DDL"),
        (SNOWFLAKE, "use warehouse big", "Move it to the top"),
    ],
)
def test_validation_names_a_statement_that_cannot_wait(project, kind, statement, says):
    guarded(project, f"{APPEND}; {statement}", job={"sources": []}, warehouse=kind)
    assert says in project.cli("validate", expect=2).err


def test_validation_wants_a_blocking_check_and_no_command(project):
    guarded(project, checks=[POSITIVE | {"blocking": False}])
    project.yaml_job("s/c", command=["true"], publish="after_checks", checks=[POSITIVE])
    said = project.cli("validate", expect=2).err
    assert "it has no blocking check" in said
    assert "a command commits by itself" in said
