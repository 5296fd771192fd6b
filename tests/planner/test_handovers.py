"""Jobs that are joined by a file, by `order` or by `after` keep their dates apart."""

import sqlite3
from contextlib import closing

import pytest

from tests.planner.builders import DAY, mend, numbers, send, table_job, trip
from tests.projects import ran

D1, D2, D3 = "2013-01-01", "2013-01-02", "2013-01-03"
VALUES = [1, 20, 300]
THREE_DAYS = {"every": "day", "start": D1, "end": D3}


def source(project, name="raw/o"):
    project.yaml_job(name, load=f"in/o_{DAY}.csv", target="o", settle="0s")
    for day, value in enumerate(VALUES, 1):
        send(project, "o", day, value)


def fact(project, relation, name="f/s", **settings):
    sql = f"""
        create table if not exists s (d date, n bigint);
        delete from s where d = {DAY};
        insert into s select {DAY}, sum(n) from {relation};
    """
    project.job(name, sql, **settings)


def extract(project, name="raw/extract", **settings):
    project.yaml_job(name, command=["cp", f"in/o_{DAY}.csv", "o.csv"], **settings)
    for day, value in enumerate(VALUES, 1):
        send(project, "o", day, value)


def load(project, name="raw/load", **settings):
    project.yaml_job(name, load="o.csv", target="o", settle="0s", **settings)


def by_order(project):
    project.daily()
    extract(project, order=1)
    load(project, order=2)


def by_order_with_a_job_between(project):
    by_order(project)
    project.job("raw/between", "select 1", order=1.5)


def by_after(project):
    project.daily()
    extract(project)
    load(project, after="raw/extract")


def by_after_across_batches(project):
    batches = {"a": {"groups": ["x"]}, "b": {"groups": ["raw", "f"]}}
    project.configure(batches={k: v | {"calendar": THREE_DAYS} for k, v in batches.items()})
    extract(project, "x/extract")
    load(project, after="x/extract")


def by_stages(project):
    stages = [{"name": "one", "groups": ["x"]}, {"name": "two", "groups": ["raw", "f"]}]
    project.daily(batch={"stages": stages})
    extract(project, "x/extract")
    load(project)


def by_a_declared_target(project):
    project.daily()
    extract(project, target="the_file")
    load(project, sources=["the_file"])


def by_a_path(project):
    project.daily()
    for day, value in enumerate(VALUES, 1):
        send(project, "o", day, value)
    project.job("x/out", f"copy (from 'in/o_{DAY}.csv') to './o.csv'")
    project.yaml_job("raw/load", load="o.csv", target="o")


def python_job(project, name, body, **settings):
    script = f"import pandas, shutil\ndef main(job):\n    {body}\n"
    project.write(f"{name}.py", script)
    project.yaml_job(name, python=f"{name}.py:main", **settings)


def to_an_extract(project):
    project.daily()
    for day, value in enumerate(VALUES, 1):
        with closing(sqlite3.connect(project.root / f"2013-01-0{day}.db")) as file:
            file.executescript(f"create table t as select {day} d, {value} n")
    project.yaml_job("raw/fetch", command=["cp", f"{DAY}.db", "o.db"])
    extract = {"extract": "sqlite:///o.db", "query": "select * from t", "target": "o", "history": 0}
    project.yaml_job("raw/o", **extract)
    assert "give the extract `after: raw/fetch`" in project.cli("validate").text
    project.yaml_job("raw/o", **extract, after="raw/fetch")


@pytest.mark.parametrize(
    "join",
    [
        to_an_extract,
        by_order,
        by_order_with_a_job_between,
        by_after,
        by_after_across_batches,
        by_stages,
        by_a_declared_target,
        by_a_path,
    ],
)
def test_each_date_gets_its_own_file_in_a_catch_up_and_in_a_replay(project, join):
    join(project)
    fact(project, "o")
    assert project.run(workers=4).exit_status == 0
    assert numbers(project, "s") == VALUES
    project.sql("update s set n = 0 where n = 1")
    assert project.run("f/s", date=D1, rerun=True).exit_status == 0
    assert (numbers(project, "s"), numbers(project, "o")) == (VALUES, [300])
    assert set(project.dates().values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("'o.csv'", "read_csv('o.csv')"),
        ("'{{ params.name }}.parquet'", "'./o.parquet'"),
        ("'out' (format parquet, partition_by n, overwrite)", "read_parquet(['out/**/*.parquet'])"),
        ("'o.csv'", "over_the_file"),
    ],
)
def test_a_path_that_one_job_writes_and_another_reads_joins_them(project, written, read):
    project.daily(params={"name": "o"})
    project.write("o.csv", "d,n\n2012-12-31,-1\n")
    project.write("setup/1.sql", "create view over_the_file as from 'o.csv'")
    source(project)
    project.job("x/out", f"copy (from o) to {written}")
    fact(project, read)
    project.cli("run", "--workers", 1, expect=0)
    assert numbers(project, "s") == VALUES
    send(project, "o", 2, 25)
    project.cli("run", "--stale", expect=0)
    assert numbers(project, "s") == [1, 25, 300]


def test_a_job_that_reads_the_file_of_the_date_before_cannot_be_replayed(project):
    project.daily()
    project.write("o.csv", "d,n\n2012-12-31,-1\n")
    source(project)
    fact(project, "'o.csv'", "x/s", order=1)
    project.job("x/out", "copy (from o) to 'o.csv'", order=2)
    project.cli("run", expect=0)
    assert numbers(project, "s") == [-1, 1, 20]
    for day in (D2, D3):
        refusal = project.cli("run", "x/s", "--date", day, "--rerun", expect=2)
        assert "o.csv has since been written" in refusal.err


def test_contexts_take_turns_with_one_file_name(project):
    project.daily(2, batch={"context": {"r": [1, 2, 3]}})
    project.job("out", f"copy (select {{{{ context.r }}}}::int * day({DAY}) as n) to 'o.csv'")
    project.sql("create table s (d date, r int, n int)")
    project.job("in", f"insert into s select {DAY}, {{{{ context.r }}}}, n from 'o.csv'")
    assert project.run(workers=4).exit_status == 0
    assert project.column("select n from s order by d, r") == [1, 2, 3, 2, 4, 6]


def test_a_command_that_follows_a_job_is_taken_to_read_its_tables(project):
    project.daily()
    table_job(project, "a", keep="last", order=1)
    project.yaml_job("export", command=["true"], order=2)
    project.run()
    assert ran(project.run("export", date=D1, rerun=True))[:2] == [("a", D1), ("export", D1)]


@pytest.mark.parametrize("link", [{"order": 2}, {"after": ["a"]}])
def test_a_job_does_not_run_ahead_of_one_that_follows_it(project, link):
    project.daily()
    table_job(project, "a", order=1)
    table_job(project, "b", **link)
    trip(project, "b", D1)
    project.run()
    assert numbers(project, "a") == [1]
    assert "which follows it date by date" in project.cli("why", "a").out
    table_job(project, "a", order=1, run_ahead=True)
    project.run()
    assert numbers(project, "a") == [1, 1, 1]
    mend(project)
    assert project.run().exit_status == 0


def test_without_a_calendar_a_job_runs_when_the_one_that_it_is_after_has(project):
    project.write("in.csv", "n\n1\n")
    project.yaml_job("load", load="in.csv", target="t", settle="0s")
    project.yaml_job("fetch", command=["true"])
    project.job("use", "create or replace table u as from t", after="fetch")
    project.run()
    assert ran(project.run()) == ["fetch", "use"]


def test_after_must_name_a_job_and_make_no_cycle(project):
    project.job("first", "select 1", after="secnd")
    project.job("second", "select 2", after="first")
    assert "Did you mean `second`" in project.cli("validate", expect=2).err
    project.job("first", "select 1", after="second")
    assert "comes `after`" in project.cli("validate", expect=2).err


def between(project, kind):
    nightly = {"groups": ["raw", "f"], "calendar": THREE_DAYS}
    project.configure(batches={"n": nightly, "other": {"groups": ["stg"]}})
    source(project)
    project.job("stg/v", f"create or replace {kind} v as from o")
    fact(project, "v")


def test_a_view_without_a_calendar_may_stand_between_dated_jobs(project):
    between(project, "view")
    project.cli("run", expect=0)
    assert numbers(project, "s") == VALUES


def test_a_table_without_a_calendar_may_not(project):
    between(project, "table")
    assert "Move the group `stg` to the batch `n`" in project.cli("validate", expect=2).err


def month_between(project, **daily):
    month = {"every": "month", "start": D1, "end": D1}
    days = {"every": "day", "start": D1, "end": "2013-01-31"}
    monthly = {"groups": ["m"], "calendar": month}
    project.configure(batches={"d": {"calendar": days, **daily}, "m": monthly})
    table_job(project, "m/month", "first")
    table_job(project, "y/last", "first", "month")


def test_validate_finds_a_day_that_needs_the_month_that_it_holds_back(project):
    month_between(project, groups=["x", "y"])
    table_job(project, "x/first", keep="last")
    assert "y/last would wait for ever" in project.cli("validate", expect=2).err
    table_job(project, "x/first")
    project.cli("validate", expect=0)


def test_jobs_that_wait_for_each_other_are_reported_by_run_why_and_status(project):
    stages = [{"name": "one", "groups": ["x"]}, {"name": "two", "groups": ["y"]}]
    month_between(project, stages=stages, pairs=[["one", "two"]])
    table_job(project, "x/first")
    assert "can never end" in project.cli("run", expect=3).text
    assert "can never end" in project.cli("status").text
    answer = project.cli("why", "y/last").out
    assert "can never end" in answer and "is paired with the stage two" in answer


@pytest.mark.parametrize(
    ("writer", "says"),
    [
        ({"calendar": THREE_DAYS | {"start": D2}}, f"on {D1}, before the calendar of `a` starts"),
        ({"calendar": THREE_DAYS | {"end": D2}}, f"from {D3} on, after the calendar of `a` ends"),
        ({"calendar": THREE_DAYS, "context": {"r": ["x"]}}, "in the context r=y"),
    ],
)
def test_a_source_that_will_never_come_is_a_warning(project, writer, says):
    reader = {"groups": ["b"], "calendar": THREE_DAYS, "context": {"r": ["x", "y"]}}
    project.configure(batches={"a": {"groups": ["a"], **writer}, "b": reader})
    table_job(project, "a/t")
    table_job(project, "b/u", "t")
    assert says in project.cli("validate", expect=0).text
    project.cli("validate", "--strict", expect=2)
    assert "can never end" in project.cli("run", expect=3).text
    assert "can never end" in project.cli("status").text


@pytest.mark.parametrize(
    ("edited", "rows", "lapses"),
    [
        ("select 1; insert into t values (2)", [2], True),
        ("select 0; select 1; insert into t values (1); insert into t values (2)", [2], False),
        ("select 1; insert into t values (11); insert into t values (2)", [2], False),
        ("select 1; insert into t values (2); insert into t values (3)", [2, 3], True),
    ],
)
def test_a_switch_follows_its_statement_or_lapses(project, edited, rows, lapses):
    project.sql("create table t (n int)")
    project.job("a", "select 1; insert into t values (1); insert into t values (2)")
    project.cli("job", "off", "a", "--statement", 2, expect=0)
    project.job("a", edited)
    assert ("has lapsed" in project.cli("run", expect=0).text) == lapses
    assert project.column("from t order by n") == rows
    assert "has lapsed" not in project.cli("run", expect=0).text


def test_a_command_that_names_a_path_reads_it_or_is_asked_about(project):
    project.daily()
    source(project)
    project.job("x/out", "copy (from o) to 'out.csv'")
    project.yaml_job("a/send", command=["cp", "out.csv", f"sent_{DAY}.csv"])
    project.run()
    project.run("a/send", date=D1, rerun=True)
    sent = [(project.root / f"sent_{day}.csv").read_text().split(",")[-1] for day in (D1, D2, D3)]
    assert list(map(int, sent)) == VALUES
    extract(project)
    project.yaml_job("raw/load", load="o.csv", target="p")
    assert "give the load `after: raw/extract`" in project.cli("validate", expect=0).text


def test_a_job_that_failed_half_way_starts_over_if_its_file_is_written_again(project):
    project.daily(1)
    source(project)
    project.sql("create table s (d date, n bigint)")
    project.job("x/out", "copy (from o) to 'o.csv'")
    project.job("f/s", "insert into s from 'o.csv'; from late")
    project.run()
    send(project, "o", 1, 5)
    project.sql("create table late as select 1")
    assert project.run().exit_status == 0
    assert numbers(project, "s") == [5]


def test_a_python_job_takes_and_leaves_files_date_by_date(project):
    project.daily(2)
    for day, value in enumerate(VALUES, 1):
        send(project, "o", day, value)
    project.job("z/out", f"copy (from 'in/o_{DAY}.csv') to 'given.csv'")
    body = "return pandas.read_csv(shutil.copy('given.csv', f'{job.name[-1]}.csv'))"
    python_job(project, "to_o", body, target="copied")
    load(project, after="to_o")
    fact(project, "o")
    assert project.run(workers=4).exit_status == 0
    project.sql("update s set n = 0 where n = 1")
    assert project.run("f/s", date=D1, rerun=True).exit_status == 0
    assert (numbers(project, "s"), numbers(project, "o")) == (VALUES[:2], [20])


def test_validation_of_a_python_job_that_goes_round_the_planner(project):
    python_job(project, "p", "shutil.copy('x', 'o.csv')", target="t")
    load(project)
    assert "give the load `after: p`" in project.cli("validate", expect=0).text
    python_job(project, "p", "pass", target="t", opens_warehouse=True)
    assert "Only a command can open" in project.cli("validate", expect=2).text


def test_a_reversal_does_not_take_a_file_to_have_gone_back(project):
    project.daily()
    source(project)
    project.job("x/export", "copy (from o) to 'passed.csv'")
    fact(project, "'passed.csv'")
    project.cli("run", expect=0)
    project.cli("undo", "--date", D2, "--yes", expect=0)
    project.cli("run", "--date", D2, expect=0)
    assert (project.root / "passed.csv").read_text().endswith(",20\n")
    project.cli("undo", "--last", expect=0)
    project.cli("run", "f/s", "--date", D3, "--rerun", expect=0)
    assert project.column("select n from s order by d") == VALUES
