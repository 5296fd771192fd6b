from dataclasses import replace
from datetime import date

import duckdb
import pytest

from tests.sql.reading import DUCKDB, by_dialect, read
from vault_engine.sql.placeholders import render
from vault_engine.sql.traits import infer_traits

TABLES = """
    create table t (id int, d date, kind text, n int);
    create table s as from t;
    create table keyed (id int primary key, d date, kind text, n int);
    insert into t values (1, '2013-01-01', 'a', 1), (2, '2013-01-02', 'b', 2),
        (9, '2012-01-01', 'c', 9);
    insert into s values (2, '2013-01-02', 'a', 20), (3, '2013-01-02', 'b', 30),
        (4, '2013-01-01', 'a', 40);
    insert into keyed from t;
    create table other as select 9 as id;
"""
CLEAR_DATE = "delete from t where d = @d;"
ADD_DATE = "insert into t select * from s where d = @d;"
MERGE = "merge into t using s on t.id = s.id "

REPEATABLE = [
    CLEAR_DATE + ADD_DATE,
    "truncate t; insert into t from s; insert into t from s",
    "delete from t where 1 = 1; insert into t from s; update t set n = n + 1",
    "create or replace table t as from s; update t set n = n * 2",
    "drop table if exists t; create table t as from s",
    "delete from t where d >= @d - 7; insert into t from s",
    "delete from t where d = @d - 1; insert into t from s where d = @d - 1",
    "delete from t where date_trunc('month', d) = date_trunc('month', @d); insert into t from s",
    "delete from t where id in (select id from s); insert into t from s",
    "delete from t using s where t.id = s.id; insert into t from s",
    "delete from t where exists (from s where s.id = t.id); insert into t from s",
    "delete from t where d >= (select min(d) from s); insert into t from s",
    "create temp table k as select id from s; delete from t using k where k.id = t.id; "
    "insert into t from s",
    "delete from t where kind = 'x'; insert into t select id, d, 'x', n from s",
    "delete from t where kind = 'a'; insert into t select * from s where kind = 'a'",
    "delete from t where id in (7, 8); insert into t (id, n) values (7, 1), (8, 2)",
    "delete from t where d < @d - 30",
    "delete from t where rowid not in (select min(rowid) from t group by kind)",
    "set variable day = @d::date; delete from t where d = getvariable('day');" + ADD_DATE,
    "delete from t where d <= @d; insert into t from s where d <= @d",
    CLEAR_DATE + ADD_DATE + "update t set n = n + 1 where d = @d",
    CLEAR_DATE
    + "insert into t select id, @d, kind, n + 1 from t where d = {{ previous_business_date }}",
    MERGE + "when matched then update set n = s.n when not matched then insert",
    MERGE + "when matched then update set n = greatest(t.n, s.n), kind = coalesce(t.kind, s.kind)",
    MERGE + "when matched then update set n = case when s.n > t.n then s.n else t.n end",
    "update t set kind = upper(trim(kind)), n = id * 2",
    "update t set n = (select sum(n) + 1 from s where s.id = t.id)",
    "insert or replace into keyed from s",
    "insert or ignore into keyed from s",
    "insert into keyed from s on conflict (id) do update set n = excluded.n",
    "insert into t from s where not exists (from t where t.id = s.id)",
    "insert into t from s where id not in (select id from t)",
    "insert into t select s.* from s left join t on t.id = s.id where t.id is null",
    "insert into t from s anti join t using (id)",
    "insert into t select * from s except select * from t",
    "insert into t from s where n > (select coalesce(max(n), 0) from t)",
    "create or replace table t as select distinct * from t",
    "create temp table x as select distinct * from t; truncate t; insert into t from x",
    "create table n as from s; drop table t; alter table n rename to t",
    "create table n as from s; alter table t rename to old; alter table n rename to t; "
    "drop table old",
    "create table n as from t limit 0; insert into n from s; drop table t; "
    "alter table n rename to t",
    "create table n as from t; delete from n where d = @d; insert into n from s where d = @d; "
    "drop table t; alter table n rename to t",
]

NOT_REPEATABLE = [
    ("insert into t from s", "statement 1 adds rows to main.t, which the job never clears"),
    (ADD_DATE + "delete from t where d < @d", "adds rows"),
    ("delete from t where d < @d - 30;" + ADD_DATE, "statement 2 adds rows"),
    ("delete from t where d < @d;" + ADD_DATE, "adds rows"),
    ("delete from t where d <= date_trunc('month', @d);" + ADD_DATE, "adds rows"),
    ("delete from t where d = @d - 30;" + ADD_DATE, "adds rows"),
    ("delete from t where d < current_date - 9999; insert into t from s", "adds rows"),
    ("delete from t where n is null; insert into t from s", "adds rows"),
    ("delete from t where d = @d and kind = 'a';" + ADD_DATE, "adds rows"),
    ("delete from t where kind = 'x'; insert into t select id, d, 'y', n from s", "adds rows"),
    ("delete from t where id = 7; insert into t (id, n) values (8, 7)", "adds rows"),
    ("delete from t where id = 7; insert into t (id) values (7), (8)", "adds rows"),
    ("delete from t where id in (select id from other); insert into t from s", "adds rows"),
    ("delete from t where id not in (select id from s); insert into t from s", "adds rows"),
    (
        "delete from t where id in (select id from s where kind = 'a'); insert into t from s",
        "adds rows",
    ),
    ("delete from t using s where t.id = s.id and s.kind = 'a'; insert into t from s", "adds rows"),
    ("create table if not exists u (id int); insert into u select id from s", "adds rows"),
    ("begin; delete from t; rollback; insert into t from s", "adds rows"),
    ("-- switch: off\ndelete from t; insert into t from s", "adds rows"),
    ("insert into t from s where n >= (select max(n) from t)", "adds rows"),
    ("delete from t where d <= @d; insert into t select id, d + 1, kind, n from s", "adds rows"),
    (
        "create temp table k as select id from s where kind = 'a'; "
        "delete from t using k where k.id = t.id; insert into t from s",
        "adds rows",
    ),
    (
        "create or replace table t as select * replace (n + 1 as n) from t where d < @d",
        "its own rows",
    ),
    (
        "create table n as from s; drop table t; alter table n rename to t; truncate s",
        "removes rows",
    ),
    ("delete from t where d = (select max(d) from t)", "further rows"),
    ("update t set n = n + 1", "sets `n` from its own value in main.t"),
    ("update t set kind = kind || '!'", "own value"),
    ("update s set id = n, n = id", "from the old"),
    ("update t set id = n; update t set n = 0", "earlier statement"),
    (CLEAR_DATE + ADD_DATE + "update t set n = n + 1", "own value"),
    (MERGE + "when matched then update set n = t.n + s.n", "own value"),
    (MERGE + "when matched and s.kind = 'a' then delete when not matched then insert", "put back"),
    ("insert into keyed from s on conflict (id) do update set n = n + excluded.n", "own value"),
    ("insert or replace into keyed select id, d, kind, n + 1 from keyed", "its own rows"),
    (
        "merge into t using (select id, n + 1 as n from t) x on t.id = x.id "
        "when matched then update set n = x.n",
        "its own rows",
    ),
    ("create or replace table t as select * replace (n + 1 as n) from t", "its own rows"),
    ("create or replace table t as from t union all from s", "its own rows"),
    (
        "create temp table x as from t; insert into x from s; truncate t; insert into t from x",
        "its own rows",
    ),
    (
        "create temp table x as from t; update x set n = n + 1; truncate t; insert into t from x",
        "its own rows",
    ),
    (
        "create table n as from t union all from s; drop table t; alter table n rename to t",
        "its own rows",
    ),
    (
        "create temp table x as select id, d, kind, n + 1 from t where d = @d;"
        + CLEAR_DATE
        + "insert into t from x",
        "its own rows",
    ),
    ("create or replace table t as from s; truncate s", "removes rows from main.s"),
    (CLEAR_DATE + ADD_DATE + "delete from s where d = @d", "removes rows from main.s"),
    ("create or replace table t as from s where n > 0; update s set n = 0", "changes main.s"),
]


def traits(sql, dialect=DUCKDB, context=()):
    script = read(sql, dialect)
    assert script.problems == ()
    return script.traits.for_contexts(context)


@pytest.fixture(scope="module")
def database():
    with duckdb.connect(config={"threads": 1}) as connection:
        yield connection


def second_run_changes_rows(database, sql):
    values = {"business_date": date(2013, 1, 2), "previous_business_date": date(2013, 1, 1)}
    database.execute(f"drop schema if exists job cascade; create schema job; use job; {TABLES}")
    states = []
    for _ in range(2):
        with database.cursor() as session:
            session.execute("use job")
            for statement in read(sql).statements:
                if statement.enabled:
                    session.execute(render(statement.text, values, DUCKDB))
        names = [name for (name,) in database.execute("show tables").fetchall()]
        states.append([database.execute(f"from {name} order by all").fetchall() for name in names])
    return states[0] != states[1]


@pytest.mark.parametrize("sql", REPEATABLE)
def test_a_repeatable_job_leaves_the_same_rows_when_run_again(database, sql):
    assert traits(sql).why_not_repeatable == ""
    assert traits(sql).repeatable
    assert not second_run_changes_rows(database, sql)


@pytest.mark.parametrize(("sql", "why"), NOT_REPEATABLE)
def test_a_job_that_is_not_repeatable_leaves_other_rows(database, sql, why):
    assert not traits(sql).repeatable
    assert why in traits(sql).why_not_repeatable
    assert second_run_changes_rows(database, sql)


@pytest.mark.parametrize(
    ("dialect", "sql", "repeatable"),
    by_dialect(
        {
            "all": [
                ("create table u as select * from s; insert into u select * from s", True),
                ("call anything()", False),
                (
                    "create table n as select 1; drop table if exists old; "
                    "alter table t rename to old; alter table n rename to t",
                    True,
                ),
                ("drop table if exists t; alter table staged rename to t", False),
                ("merge into t using s on false when not matched then insert values (1)", False),
            ],
            "postgres": [
                ("do $$ begin delete from t; insert into t select * from s; end $$", True),
                (
                    "do $$ begin if x then delete from t; end if; insert into t select 1; end $$",
                    False,
                ),
                (
                    "with m as (delete "
                    "from s returning *) insert into t table m on conflict do nothing",
                    False,
                ),
                ("copy s to '/out.csv'; truncate s", False),
            ],
            "snowflake": [
                ("insert overwrite into t select * from s", True),
                ("insert overwrite into t select n + 1 from t", False),
                ("create or replace table n as select * from s; alter table t swap with n", True),
                ("alter table t swap with u", False),
                ("copy into t from @stage", False),
                ("truncate table t; copy into t from @stage", True),
            ],
        }
    ),
)
def test_repeatable_in_each_dialect(dialect, sql, repeatable):
    assert traits(sql, dialect).repeatable == repeatable


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        (CLEAR_DATE + ADD_DATE, "by_date"),
        (
            "delete from t where d >= {{ period_start }} and d < {{ period_end }};" + ADD_DATE,
            "by_date",
        ),
        (
            "create table if not exists t (d date); create index if not exists i on t (d);"
            + CLEAR_DATE
            + ADD_DATE,
            "by_date",
        ),
        ("create table if not exists t as from s limit 0;" + CLEAR_DATE + ADD_DATE, "by_date"),
        ("create temp table x as from s;" + CLEAR_DATE + "insert into t from x", "by_date"),
        (
            "create table x as from s;" + CLEAR_DATE + "insert into t from x; drop table x",
            "by_date",
        ),
        (CLEAR_DATE + ADD_DATE + "update t set n = 0 where d = @d and n < 0", "by_date"),
        (
            CLEAR_DATE + ADD_DATE + "delete from u where d = @d; insert into u from t where d = @d",
            "by_date",
        ),
        (CLEAR_DATE + "insert into t select @d, sum(n) from t where d < @d", "chained"),
        (
            "create temp table x as select n + 1 from t where d < @d;"
            + CLEAR_DATE
            + "insert into t from x",
            "chained",
        ),
        (CLEAR_DATE + ADD_DATE + "update t set n = 0 where n < 0", ""),
        (CLEAR_DATE + ADD_DATE + "delete from t where d < @d - 30", ""),
        (CLEAR_DATE + ADD_DATE + "create or replace table u as from s", ""),
        ("delete from t where d >= @d;" + ADD_DATE, ""),
        ("truncate t;" + ADD_DATE, ""),
        ("truncate t;" + CLEAR_DATE + ADD_DATE, ""),
        (ADD_DATE, ""),
        ("select 1", ""),
    ],
)
def test_by_date(sql, expected):
    found = traits(sql)
    assert (found.by_date, found.chained) == (expected == "by_date", expected == "chained")


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("delete from t where d = @d and r = {{ context.r }}; insert into t from s", True),
        ("insert into t select {{ context.r }}, * from s", True),
        ("update t set n = 1 where r = '{{ context.r }}'", True),
        (MERGE + "and t.r = {{ context.r }} when matched then update set n = 1", True),
        (
            "merge into t using (select id, {{ context.r }} as r "
            "from s) x on t.id = x.id and t.r = x.r when matched then delete",
            True,
        ),
        (
            "merge into t using (from s "
            "where r = {{ context.r }}) x on t.id = x.id and t.r = x.r when matched then delete",
            True,
        ),
        (
            "merge into t using (from s where r = {{ context.r }}) x on t.id = x.id "
            "when matched then delete",
            False,
        ),
        ("delete from t using s where s.r = {{ context.r }} and s.id = t.id", False),
        (CLEAR_DATE + "insert into t from s where r = {{ context.r }}", False),
        ("delete from t where r = {{ context.r }} or n = 1", False),
        ("create or replace table t as from s where r = {{ context.r }}", False),
    ],
)
def test_by_context(sql, expected):
    assert traits(sql, context=["r"]).by_context == expected
    assert not traits(sql, context=["r", "unused"]).by_context


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("truncate t; delete from u", {"main.t": "all", "main.u": "all"}),
        (CLEAR_DATE + ADD_DATE, {"main.t": "date"}),
        ("create table n as from s; drop table t; alter table n rename to t", {"main.t": "all"}),
        ("delete from t where d = @d and kind = 'a'", {}),
        ("create or replace table t as select distinct * from t", {}),
        (MERGE + "when matched then delete", {}),
    ],
)
def test_clears(sql, expected):
    assert traits(sql).clears == expected


def test_switching_off_the_delete_makes_a_job_add_rows_twice():
    delete, insert = read(CLEAR_DATE + ADD_DATE).statements
    assert not infer_traits([replace(delete, enabled=False), insert]).repeatable
    assert infer_traits([delete, replace(insert, enabled=False)]).repeatable


def test_work_that_holds_the_only_copy_of_rows_may_not_be_repeated():
    job = read("create temp table x as select distinct * from t; truncate t; insert into t from x")
    repeatable = [infer_traits(job.statements[:count]).repeatable for count in (1, 2, 3)]
    assert repeatable == [True, False, True]
