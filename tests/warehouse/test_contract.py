"""What every warehouse must do alike."""

import threading
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
import yaml

from tests.demo.figures import assert_daily_figures
from vault_engine.app.templates import write_template
from vault_engine.runner.cancellation import Cancellation
from vault_engine.runner.events import JobStarted
from vault_engine.warehouse.base import LeaseLost, Purpose, WarehouseError
from vault_engine.warehouse.control_tables import TABLES, insert_sql

DIGITS = "(VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9))"
HUNDRED = f"SELECT a.d * 10 + b.d AS n FROM {DIGITS} AS a (d) CROSS JOIN {DIGITS} AS b (d)"


def outcomes(site):
    """The log, less the RUNNING rows of a warehouse that never deletes from it."""
    return "qvault.statement_log" + " WHERE status <> 'RUNNING'" * (site.type == "snowflake")


def test_the_demo_gives_the_same_figures(site, tmp_path):
    write_template("flights", tmp_path / "flights")
    site.project.root = tmp_path / "flights"
    site.configure(**yaml.safe_load((site.root / "vault.yaml").read_text()) | site.settings)
    site.cli("run", "--from", "2013-01-01", "--to", "2013-01-03", expect=0)
    assert_daily_figures(site.sql, days=3)
    assert site.counts("dim/plane")[1] == (408, 303, 0)


def test_counts_are_by_action_and_never_negative(site):
    site.write("setup/1.sql", "CREATE TABLE s.t (n INTEGER, v INTEGER)")
    site.job(
        "counts",
        f"""
        INSERT INTO s.t SELECT n, 0 FROM ({HUNDRED}) AS numbers;
        UPDATE s.t SET v = 1 WHERE n < 7;
        DELETE FROM s.t WHERE n < 0;
        SELECT n FROM s.t;
        MERGE INTO s.t USING (
            SELECT n FROM (VALUES (1), (2), (3), (200), (201), (202)) AS given (n)
        ) AS news ON t.n = news.n
        WHEN MATCHED AND news.n = 3 THEN DELETE
        WHEN MATCHED THEN UPDATE SET v = 2
        WHEN NOT MATCHED THEN INSERT (n, v) VALUES (news.n, 3) -- a closing comment
        ;
        DELETE FROM s.t WHERE n >= 200;
        """,
    )
    site.cli("run", expect=0)
    expected = [(100, 0, 0), (0, 7, 0), (0, 0, 0), (0, 0, 0), (3, 2, 1), (0, 0, 3)]
    assert site.counts() == expected
    logged = "SELECT rows_inserted, rows_updated, rows_deleted FROM qvault.statement_log"
    assert site.sql(f"{logged} ORDER BY statement") == expected


def test_percent_signs_quotes_and_backslashes_arrive_unchanged(site):
    text = r"50% o'clock \n %s %(x)s %% ? é"
    site.daily(1)
    site.configure(params={"text": text})
    site.job(
        "text",
        """
        -- tag: it's 100% \\ fine
        CREATE TABLE s.t AS SELECT name, {{ params.text }} AS said
        FROM (VALUES ('abc', DATE '2013-01-01'), ('xyz', DATE '2013-01-01')) AS v (name, d)
        WHERE name ILIKE '%B%' AND d = {{ business_date }}
        """,
    )
    site.cli("run", expect=0)
    assert site.sql("SELECT * FROM s.t") == [("abc", text)]
    assert site.column(f"SELECT tag FROM {outcomes(site)}") == ["it's 100% \\ fine"]


def test_a_failed_job_resumes_with_its_session_and_adds_no_row_twice(site):
    site.write("setup/1.sql", "CREATE TABLE s.t (n INTEGER)")
    site.job(
        "resumes",
        """
        CREATE TEMPORARY TABLE two AS SELECT 2 AS n;
        INSERT INTO s.t VALUES (1);
        INSERT INTO s.t SELECT two.n FROM two, s.late;
        """,
    )
    site.cli("run", expect=1)
    site.sql("CREATE TABLE s.late AS SELECT 1 AS one")
    assert "resumes at statement 3" in site.cli("run", expect=0).text
    assert site.column("SELECT n FROM s.t ORDER BY n") == [1, 2]
    statuses = f"SELECT status FROM {outcomes(site)} ORDER BY attempt, statement"
    assert site.column(statuses) == ["SUCCESS", "SUCCESS", "FAILED", "SUCCESS"]


def test_a_users_transaction_commits_whole_or_not_at_all(site):
    site.write("setup/1.sql", "CREATE TABLE s.t (n INTEGER)")
    site.job("unit", "BEGIN; INSERT INTO s.t VALUES (1); INSERT INTO s.t SELECT * FROM s.x; COMMIT")
    site.cli("run", expect=1)
    assert site.sql("SELECT * FROM s.t") == []


def test_session_state_does_not_reach_the_next_job(site):
    use = {"duckdb": "USE s", "postgres": "SET search_path = s", "snowflake": "USE SCHEMA s"}
    site.configure(workers=1)
    site.write("setup/1.sql", "CREATE TABLE s.keep (n INTEGER)")
    site.job("a", f"{use[site.type]}; CREATE TABLE first AS SELECT 1 AS n", order=1)
    site.job("b", "CREATE TABLE made.other (n INT); CREATE TABLE second AS SELECT 2 AS n", order=2)
    site.cli("run", expect=0)
    home = "main" if site.type == "duckdb" else "public"
    assert site.column(f"SELECT n FROM s.first UNION ALL SELECT n FROM {home}.second") == [1, 2]


def test_a_load_of_two_files_counts_all_their_rows(site):
    site.write("in/a.csv", "n\n" + "".join(f"{n}\n" for n in range(60)))
    site.write("in/b.csv", "n\n" + "".join(f"{n}\n" for n in range(60, 100)))
    site.yaml_job("load", load="in/*.csv", target="raw.t", mode="append")
    site.cli("run", expect=0)
    assert site.counts() == [(100, 0, 0)]
    site.write("in/c.csv", "n\n100\n")
    site.cli("run", expect=0)
    assert site.sql("SELECT count(*), sum(n) FROM raw.t") == [(101, 5050)]


def test_a_load_keeps_every_value(site):
    site.write(
        "t.csv",
        "id,Note,amount,day,seen,flag,code\n"
        '9007199254740993,"a ""b"", \\N\n\\.",12.34,2013-01-02,'
        "2013-01-02T03:04:05.678901+01:00,true,007\n"
        "2,,,,,,\n",
    )
    site.yaml_job("load", load="t.csv", target="raw.t", columns={"amount": "decimal(12,2)"})
    site.cli("run", expect=0)
    rows = site.sql("SELECT id, note, amount, day, flag, code FROM raw.t ORDER BY id DESC")
    first = (9007199254740993, 'a "b", \\N\n\\.', Decimal("12.34"), date(2013, 1, 2), True, "007")
    assert rows == [first, (2, None, None, None, None, None)]
    moment = datetime(2013, 1, 2, 2, 4, 5, 678901, UTC)
    assert site.column(f"SELECT count(*) FROM raw.t WHERE seen = '{moment}'") == [1]


@pytest.mark.parametrize("mode", ["by_date", "replace"])
def test_an_inferred_column_widens(site, mode):
    site.daily(3)
    for day, row in enumerate(["1,", "2.5,7", "3,8.5"], start=1):
        site.write(f"2013-01-0{day}.csv", f"n,later\n{row}\n")
    site.yaml_job("load", load="{{ business_date }}.csv", target="raw.t", mode=mode)
    site.cli("run", expect=0)
    rows = [(1, None), (2.5, 7), (3, 8.5)][-1 if mode == "replace" else 0 :]
    assert site.sql("SELECT n, later FROM raw.t ORDER BY n") == rows


def test_a_value_that_does_not_fit_fails_the_load_and_keeps_the_old_rows(site):
    site.write("setup/1.sql", "CREATE TABLE raw.t (n DECIMAL(5,1)); INSERT INTO raw.t VALUES (1)")
    site.write("t.csv", "n\n2.5\n2.55\n")
    site.yaml_job("load", load="t.csv", target="raw.t")
    assert "t.csv:3" in site.cli("run", expect=1).text
    assert site.column("SELECT n FROM raw.t") == [1]


def test_a_cancelled_query_stops_and_its_retry_starts_clean(site):
    tables = " CROSS JOIN ".join(f"s.numbers AS t{at}" for at in range(7))
    total = " + ".join(f"t{at}.n" for at in range(7))
    site.write("setup/1.sql", f"CREATE TABLE s.numbers AS {HUNDRED}; CREATE TABLE s.t (n BIGINT)")
    site.job("slow", f"INSERT INTO s.t SELECT count(*) FROM {tables} WHERE mod({total}, 7) = 3")
    stop = Cancellation()
    timer = threading.Timer(site.seconds_to_start, stop.cancel, ["the run was cancelled"])
    with site.vault() as vault:
        report = vault.run(
            stop=stop, listener=lambda e: isinstance(e, JobStarted) and timer.start()
        )
    assert report.cancelled
    assert "cancelled" in site.log()[-1]["error"]
    site.sql("DELETE FROM s.numbers WHERE n > 0")
    site.cli("run", expect=0)
    assert site.column("SELECT n FROM s.t") == [0]


@pytest.mark.parametrize("kind", ["postgres", "snowflake"])
@pytest.mark.parametrize("successor", ["a later attempt", "any other job"])
def test_the_warehouse_refuses_an_attempt_that_was_taken_over(request, kind, successor):
    site = request.getfixturevalue(f"on_{kind}")
    site.job("first", "CREATE TABLE s.t AS SELECT 0 AS n")
    site.cli("run", expect=0)
    old = Purpose("job", execution="e", attempt=7)
    with site.open() as warehouse, warehouse.session(old) as frozen:
        frozen.begin()
        frozen.query("UPDATE s.t SET n = n + 1")
        if successor == "a later attempt":
            warehouse.connect(Purpose("job", execution="e", attempt=9, resumes=True)).close()
        else:
            warehouse.shut_out("e", 7)
        site.sql("UPDATE s.t SET n = n + 10")
        with pytest.raises(WarehouseError):
            frozen.commit(
                insert_sql(frozen, "statement_log", [[None] * len(TABLES["statement_log"])])
            )
        frozen.rollback()
        with pytest.raises(LeaseLost):
            warehouse.connect(old)
    assert site.column("SELECT n FROM s.t") == [10]


def test_rows_are_counted_in_the_tables_that_are_there(bench):
    bench.sql(f"CREATE TABLE s.t AS {HUNDRED}", "CREATE TABLE s.u (n INT)")
    assert bench.session.count_rows(["s.t", "s.gone", "s.u"]) == {"s.t": 100, "s.u": 0}
