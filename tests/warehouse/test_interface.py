"""Each method of `Warehouse` and `Session`, on every adapter. test_contract.py has whole runs."""

import inspect
import re
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from vault_engine.catalog.project import read_project
from vault_engine.sql.literals import literal
from vault_engine.sql.model import SqlPart
from vault_engine.sql.names import quote_table, table_name
from vault_engine.sql.script import read_script
from vault_engine.warehouse import control_tables
from vault_engine.warehouse.base import (
    Counts,
    OutcomeUnknown,
    Purpose,
    Session,
    Warehouse,
    WarehouseError,
)

ELSEWHERE = {
    "open": "Site.open",
    "load": "the loads of test_contract.py",
    "arrow_table": "test_python_jobs.py",
    "row_literal": "every log row of test_contract.py",
    "open_resource": "tests/dagster_side",
    "resource_arguments": "tests/dagster_side",
}


@pytest.fixture
def warehouse(site):
    with site.open() as opened:
        yield opened


@pytest.fixture
def session(warehouse):
    with warehouse.session(Purpose("test")) as opened:
        opened.create_schema_for("s.t")
        opened.query("CREATE TABLE s.t (n INTEGER)")
        yield opened


def committed(warehouse):
    with warehouse.session(Purpose("reader")) as other:
        return [n for (n,) in other.query("SELECT n FROM s.t ORDER BY n")]


def test_the_suite_calls_every_method():
    source = Path(__file__).read_text()
    methods = {n for c in (Session, Warehouse) for n, _ in inspect.getmembers(c, inspect.isroutine)}
    uncalled = {n for n in methods if n[0] != "_" and not re.search(rf"\.{n}\(", source)}
    assert uncalled <= ELSEWHERE.keys()


def test_transactions(warehouse, session):
    session.rollback()
    session.begin()
    session.query("INSERT INTO s.t VALUES (1)")
    assert committed(warehouse) == []
    session.commit("INSERT INTO s.t VALUES (2)", "INSERT INTO s.t VALUES (3)")
    session.begin_as("BEGIN TRANSACTION")
    session.query("DELETE FROM s.t")
    session.rollback()
    session.record("INSERT INTO s.t VALUES (4)", "DELETE FROM s.t WHERE n = 1")
    with pytest.raises(WarehouseError, match=r"(?i)absent"):
        session.record("INSERT INTO s.t VALUES (5)", "DELETE FROM s.absent")
    assert session.query("SELECT count(*) FROM s.t") == [(3,)]
    abandoned = warehouse.connect(Purpose("test"))
    abandoned.begin()
    abandoned.query("INSERT INTO s.t VALUES (6)")
    abandoned.close()
    assert committed(warehouse) == [2, 3, 4]


def test_statements_values_and_names(site, session):
    context = read_project(site.root).sql_context
    assert session.dialect is context.dialect
    sql = "INSERT INTO s.t VALUES (1), (2); CREATE TABLE s.u (n INTEGER)"
    insert, create = read_script([SqlPart(sql, "job.sql")], context).statements
    assert session.run(insert, insert.text) == Counts(2, 0, 0)
    assert session.shares_commit(insert)
    assert session.shares_commit(create) == session.dialect.rolls_back_ddl
    with pytest.raises(WarehouseError):
        session.run(insert, "INSERT INTO s.absent VALUES (1)")

    values = (None, True, -7, Decimal("1.50"), "a'\\é", date(2013, 1, 2), datetime(2013, 1, 2, 3))
    listed = ", ".join(literal(value, session.dialect) for value in values)
    assert session.query(f"SELECT {listed}") == [values]

    assert session.query(f"SELECT {', '.join(session.literal(v) for v in values)}") == [values]
    assert session.count_rows(["s.t", "s.absent"]) == {"s.t": 2}
    assert session.may_have_triggers() == (not session.dialect.default_file)
    assert session.streams_among(["s.t"]) == frozenset()

    odd = table_name('"Odd Schema"."Order Items"', context)
    session.create_schema_for(odd)
    session.create_schema_for(odd)
    session.query(f"CREATE TABLE {quote_table(odd, session.dialect)} AS SELECT 1 AS n")
    assert session.query('SELECT n FROM "Odd Schema"."Order Items"') == [(1,)]


def test_control_tables(warehouse, session):
    assert not session.has_control_table("ledgers")
    assert control_tables.read_identity(session) is None
    control_tables.create(session, warehouse, "ours")
    assert session.has_control_table("ledgers")
    assert control_tables.read_identity(session) == "ours"
    table, rows = session.control_table("ledgers"), [("it's", 4), (None, 5)]
    sources = (
        session.rows_source(["('a', 1)"]),
        session.rows_source(["('b', 2)", "('c', 3)"]),
        session.bulk_source(control_tables.TABLES["ledgers"], rows)
        or "VALUES ('it''s', 4), (NULL, 5)",
    )
    session.record(*(f"INSERT INTO {table} {source}" for source in sources))
    found = session.query(f"SELECT * FROM {table} ORDER BY revision")
    assert found == [("a", 1), ("b", 2), ("c", 3), *rows]


def test_the_life_of_a_connection(site, warehouse):
    warehouse.end_lost_work()
    with warehouse.exclusively("setup"), warehouse.session(Purpose("test")) as session:
        session.create_schema_for("s.t")
        session.query("CREATE TABLE s.t AS SELECT 1 AS n")
        session.begin()
        session.query("INSERT INTO s.t VALUES (2)")
        if session.dialect.default_file:
            with pytest.raises(OutcomeUnknown):
                session.reconnect()
        else:
            session.reconnect()
            assert session.query("SELECT n FROM s.t") == [(1,)]
        session.cancel()
    with warehouse.lent():
        pass
    assert committed(warehouse) == [1]


def test_a_sole_session_commits_and_another_catches_up(warehouse, session):
    control_tables.create(session, warehouse, "ours")
    with warehouse.sole_session("mirror") as sole:
        sole.record("INSERT INTO s.t VALUES (1)")
    session.catch_up()
    assert session.query("SELECT n FROM s.t") == [(1,)]
