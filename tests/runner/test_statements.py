"""Statements, their counts and their log rows, on DuckDB."""

from unittest import mock

import duckdb
import pytest

from vault_engine.warehouse.duckdb.adapter import DuckDBSession


def counts(project, job=None):
    return [(r["rows_inserted"], r["rows_updated"], r["rows_deleted"]) for r in project.log(job)]


def test_a_semicolon_in_a_comment_or_a_string_ends_no_statement(project):
    project.write("setup/1.sql", "create table t (v varchar)")
    project.job("a", "insert into t select -- a; b\n'x;y -- z';")
    project.cli("run", expect=0)
    assert project.column("select v from t") == ["x;y -- z"]
    assert len(project.log()) == 1


def test_a_comment_after_each_statement_hides_none(project):
    project.write("setup/1.sql", "create table t (n int)")
    project.job("a", "".join(f"insert into t values ({n}); -- note\n" for n in (1, 2, 3)))
    project.cli("run", expect=0)
    assert project.column("select n from t order by 1") == [1, 2, 3]
    assert [row["statement"] for row in project.json("log")] == [1, 2, 3]
    assert project.column("select statement from qvault.statement_log order by 1") == [1, 2, 3]


def test_percent_signs_arrive_unchanged(project):
    project.daily(1)
    project.sql(
        "create table s as from (values ('aBc', date '2013-01-01'), ('x', '2013-01-01')) v(name, d)"
    )
    project.job(
        "a",
        "create table t as select name, '100%%' as p from s "
        "where name ilike '%b%' and d = {{ business_date }}",
    )
    project.cli("run", expect=0)
    assert project.sql("from t") == [("aBc", "100%%")]


def test_counts_are_true_and_never_negative(project):
    project.job(
        "a",
        """
        create table t (k int primary key, v int);
        insert into t select range, 0 from range(100);
        update t set v = 1 where k < 7;
        delete from t where k < 0;
        merge into t using (select range as k from range(97, 103)) s on t.k = s.k
        when matched and s.k = 97 then delete
        when matched then update set v = 2
        when not matched then insert values (s.k, 3) -- a comment at the very end
        """,
    )
    project.cli("run", expect=0)
    assert counts(project) == [(0, 0, 0), (100, 0, 0), (0, 7, 0), (0, 0, 0), (3, 2, 1)]


def test_tags_and_switches_apply_to_the_statement_after_them(project):
    project.job(
        "a",
        """
        -- tag: make it
        create table t as select 1 as n;
        -- switch: off
        insert into t values (2);
        insert into t values (3);
        """,
    )
    project.cli("run", expect=0)
    assert project.column("from t order by 1") == [1, 3]
    assert [(r["statement"], r["tag"]) for r in project.log()] == [(1, "make it"), (3, None)]


def test_a_failure_names_job_statement_file_line_and_the_databases_message(project):
    project.job(
        "sales/fact", "create table t (n int);\n\ninsert into t select nope from t;", priority=1
    )
    outcome = project.cli("run", expect=1)
    assert "sales/fact" in outcome.out
    assert "statement 2 (jobs/sales/fact.sql:6)" in outcome.out
    assert 'Referenced column "nope"' in outcome.out
    assert "Traceback" not in outcome.text
    assert project.column("select status from qvault.statement_log order by statement") == [
        "SUCCESS",
        "FAILED",
    ]


@pytest.mark.parametrize(
    ("sql", "settings", "kept"),
    [
        ("insert into t values (1); begin; insert into t values (2); {}; commit", {}, [1]),
        ("insert into t values (1); insert into t values (2); {}", {"atomic": True}, []),
        (
            "insert into t values (1); begin; insert into t values (2); commit; {}",
            {"atomic": True},
            [],
        ),
    ],
)
def test_a_transaction_fails_and_resumes_as_one_unit(project, sql, settings, kept):
    project.sql("create table t (n int)")
    project.job("a", sql.format("insert into t select n from late"), **settings)
    project.cli("run", expect=1)
    assert project.column("from t") == kept
    assert len([row for row in project.log() if row["status"] == "SUCCESS"]) == len(kept)
    project.sql("create table late as select 3 as n")
    project.cli("run", expect=0)
    assert project.column("from t order by 1") == [1, 2, 3]


def test_a_users_rollback_counts_no_rows(project):
    project.sql("create table t (n int)")
    project.job("a", "begin; insert into t values (1); rollback; insert into t values (2)")
    project.cli("run", expect=0)
    assert project.column("from t") == [2]
    assert [inserted for inserted, _, _ in counts(project)] == [0, 0, 0, 1]


def test_a_jobs_use_does_not_redirect_the_log_or_reach_the_next_job(project):
    project.write("setup/1.sql", "create schema other")
    project.job("a", "use other; create table t as select 1 as n")
    project.job("b", "create table u as select n, current_schema() as s from other.t")
    project.cli("run", expect=0)
    assert project.sql("from main.u") == [(1, "main")]


def test_setup_files_run_once_in_order_and_resume(project):
    project.write("setup/2_fill.sql", "insert into ref.t values (1); insert into ref.t select nope")
    project.write("setup/1_make.sql", "create table ref.t (n int)")
    project.job("a", "create or replace table u as from ref.t")
    assert "setup/2_fill.sql:1" in project.cli("run", expect=1).out
    assert project.log() == []
    project.write("setup/2_fill.sql", "insert into ref.t values (1); insert into ref.t select 2")
    project.cli("run", expect=0)
    project.cli("run", expect=0)
    assert project.column("from u order by 1") == [1, 2]


def test_old_log_rows_go_but_not_those_that_a_failed_job_needs(project):
    project.configure(defaults={"log_days": 2})
    project.sql("create table t (n int)")
    project.job("done", "create or replace table d as select 1")
    project.job("stuck", "insert into t values (1); insert into t select n from late")
    project.set_time("2020-01-01T00:00Z")
    project.run()
    project.set_time("2020-01-09T00:00Z")
    project.run("stuck")
    assert {row["job"] for row in project.log()} == {"stuck"}
    assert project.column("select distinct job from qvault.statement_log") == ["stuck"]
    project.sql("create table late as select 2 as n")
    project.run()
    assert project.column("from t order by 1") == [1, 2]


CLEAR_AND_FILL = """
    DELETE FROM t.a WHERE d = {{ business_date }};
    INSERT INTO t.a SELECT {{ business_date }}, CAST(word AS INT) FROM t.words
"""


@pytest.fixture
def brief_job(project, monkeypatch):
    """It has run for one date, in no time, and owes another."""
    monkeypatch.setattr(project, "clock", lambda: 2e9)
    tables = "CREATE TABLE t.a (d DATE, n INT); CREATE TABLE t.words AS SELECT '1' AS word"
    project.write("setup/1.sql", tables)
    project.job("a", CLEAR_AND_FILL)
    project.daily(1)
    project.run()
    project.daily(2)


def test_a_delete_that_found_nothing_is_logged_even_if_the_next_statement_fails(project, brief_job):
    project.sql("UPDATE t.words SET word = 'x'")
    assert project.run().exit_status == 1
    project.sql("UPDATE t.words SET word = '2'")
    assert project.run().exit_status == 0
    story = [(1, "SUCCESS"), (2, "FAILED"), (2, "SUCCESS")]
    logged = "SELECT statement, status FROM qvault.statement_log WHERE period = '2013-01-02'"
    assert project.sql(f"{logged} ORDER BY attempt, statement") == story
    assert [(row["statement"], row["status"]) for row in project.log("a")][2:] == story


@pytest.mark.parametrize(("trigger", "commits"), [(False, 1), (True, 2)])
def test_its_row_shares_the_next_commit_unless_there_are_triggers(
    project, brief_job, trigger, commits
):
    if trigger:
        if duckdb.__version__ < "2":
            pytest.skip("DuckDB 1 has no triggers")
        project.sql("CREATE TRIGGER x AFTER DELETE ON t.a INSERT INTO t.words VALUES ('5')")
    with mock.patch.object(
        DuckDBSession, "commit", autospec=True, side_effect=DuckDBSession.commit
    ) as commit:
        project.run()
    assert sum(".statement_log" in str(call) for call in commit.call_args_list) == commits
