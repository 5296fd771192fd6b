"""Renaming or moving anything repeats no finished work, and drops none that is owed."""

import shutil
import sqlite3

import pytest

from tests.planner.builders import DAY, send
from tests.projects import ran

D1, D2, D3, D4 = (f"2013-01-0{day}" for day in range(1, 5))


def days(last, first=1, **more):
    return {"every": "day", "start": f"2013-01-{first:02}", "end": f"2013-01-{last:02}", **more}


def adds(project, name, table="t", value="1", **settings):
    """A job that doubles its rows if it runs twice."""
    project.sql(f"create table if not exists {table} (d date, v text)")
    project.job(name, f"insert into {table} values ({DAY}, {value})", **settings)


def move(project, old, new):
    (project.root / new).parent.mkdir(parents=True, exist_ok=True)
    (project.root / old).rename(project.root / new)


def remove(project, *names):
    for name in names:
        (project.root / f"jobs/{name}.sql").unlink()


def dates(project, table="t"):
    return project.column(f"select day(d) from {table} order by 1")


def succeeds(project, **selection):
    report = project.run(**selection)
    assert report.exit_status == 0, report.unfinished
    return ran(report)


def query_ledger(project, sql):
    with sqlite3.connect(next(project.root.glob(".qvault/**/ledger.sqlite"))) as ledger:
        rows = ledger.execute(sql).fetchall()
    ledger.close()
    return rows


@pytest.fixture
def two_nights(project):
    project.configure(batches={"n": {"calendar": days(2)}})
    adds(project, "f/a")
    succeeds(project)
    return project


@pytest.mark.parametrize("ledger", ["kept", "of an earlier release", "lost"])
def test_a_batch_and_its_job_are_renamed_at_once(two_nights, ledger):
    project = two_nights
    if ledger == "lost":
        shutil.rmtree(project.root / ".qvault")
    elif ledger != "kept":
        query_ledger(project, "delete from controls where kind = 'definitions'")
    project.configure(batches={"nightly": {"calendar": days(3)}})
    move(project, "jobs/f/a.sql", "jobs/g/b.sql")
    assert succeeds(project) == [("g/b", D3)]
    assert dates(project) == [1, 2, 3]
    succeeds(project, date=D1, rerun=True)
    assert dates(project) == [1, 2, 3]


def test_a_look_shows_a_rename_and_leaves_the_ledger_as_it_is(two_nights):
    move(two_nights, "jobs/f/a.sql", "jobs/f/b.sql")
    assert two_nights.jobs(D1) == {"f/b": "SUCCESS"}
    assert query_ledger(two_nights, "select job from heads") == [("f/a",)]


def test_a_job_that_is_renamed_and_edited_is_known_by_its_targets(two_nights):
    remove(two_nights, "f/a")
    adds(two_nights, "f/b", value="2")
    assert succeeds(two_nights) == []


def test_a_declared_rename_can_be_undone(two_nights):
    project = two_nights
    remove(project, "f/a")
    adds(project, "f/b", "u", renamed_from="f/a")
    project.configure(batches={"m": {"calendar": days(3), "renamed_from": "n"}})
    assert succeeds(project) == [("f/b", D3)]
    remove(project, "f/b")
    adds(project, "f/a")
    project.configure(batches={"n": {"calendar": days(4)}})
    assert succeeds(project) == [("f/a", D4)]


@pytest.mark.parametrize("names", [("b", "a"), ("b", "c")], ids=["swap", "chain"])
@pytest.mark.parametrize("declared", [False, True])
def test_names_may_change_hands(project, names, declared):
    project.daily(2)
    adds(project, "a", "t")
    adds(project, "b", "u")
    project.run("a")
    remove(project, "a", "b")
    for old, new, table in zip("ab", names, "tu", strict=True):
        adds(project, new, table, **({"renamed_from": old} if declared else {}))
    assert succeeds(project) == [(names[1], D1), (names[1], D2)]
    project.job("more", "select 1")
    succeeds(project)
    assert dates(project, "t") == dates(project, "u") == [1, 2]


def test_both_halves_of_a_split_wait_until_they_say_where_they_come_from(project):
    project.daily(2)
    project.sql("create table t (d date, v text); create table u (d date, v text)")
    project.job("both", f"insert into t values ({DAY}, 1); insert into u values ({DAY}, 1)")
    succeeds(project)
    remove(project, "both")
    adds(project, "one", "t")
    adds(project, "two", "u")
    assert "set `renamed_from: both`" in project.cli("run", expect=3).out
    adds(project, "one", "t", renamed_from="both")
    project.cli("run", expect=3)
    adds(project, "two", "u", renamed_from="both")
    project.daily(3)
    succeeds(project)
    assert dates(project, "t") == dates(project, "u") == [1, 2, 3]


def test_a_statement_that_is_split_off_does_not_run_again(project):
    project.daily(2)
    project.sql("create table t (d date, v text)")
    project.job("a", f"insert into t values ({DAY}, 1); insert into t values ({DAY}, 2)")
    succeeds(project)
    adds(project, "a")
    adds(project, "b", value="2")
    assert "work that a has already done" in project.cli("run", expect=3).out
    project.cli("job", "resolve", "b", "--date", D2, "--done", expect=0)
    project.daily(3)
    succeeds(project)
    assert dates(project) == [1, 1, 2, 2, 3, 3]


def test_a_merged_job_does_not_repeat_what_one_part_had_done(project):
    project.daily(1)
    adds(project, "a", "t")
    adds(project, "b", "u")
    project.run("b")
    remove(project, "b")
    project.job("a", f"insert into t values ({DAY}, 1); insert into u values ({DAY}, 1)")
    assert "b, which is gone" in project.cli("run", expect=3).out
    assert dates(project, "u") == [1]


def test_a_job_that_is_renamed_with_its_table_waits(two_nights):
    two_nights.sql("alter table t rename to t2")
    remove(two_nights, "f/a")
    adds(two_nights, "f/a2", "t2")
    assert "`renamed_from: f/a`" in two_nights.cli("run", expect=3).out
    assert dates(two_nights, "t2") == [1, 2]


def two_batches(project, other, last=3, moved=False):
    one = {"groups": ["x"] + ["f"] * (not moved), "calendar": days(last)}
    project.configure(batches={"one": one, "two": {"groups": ["y"] + ["f"] * moved, **other}})


@pytest.mark.parametrize(
    ("destination", "zone"), [("new", "UTC"), ("ahead", "America/New_York"), ("behind", "UTC")]
)
def test_a_job_takes_its_finished_and_its_owed_dates_to_another_batch(project, destination, zone):
    project.configure(batches={"one": {"calendar": days(3)}})
    adds(project, "f/a")
    project.job("x/x", "select 1")
    if destination != "new":
        adds(project, "y/y", "u")
        two_batches(project, {"calendar": days(4 if destination == "ahead" else 1, timezone=zone)})
        project.run("y/y")
    project.run("x/x")
    project.run("f/a", last=D2)
    adds(project, "y/y", "u")
    two_batches(project, {"calendar": days(4, timezone=zone)}, moved=True)
    succeeds(project)
    assert dates(project) == dates(project, "u") == [1, 2, 3, 4]
    assert set(project.dates().values()) == {"SUCCESS"}
    succeeds(project, date=D1, rerun=True)
    assert dates(project) == [1, 2, 3, 4]


def test_a_load_that_moves_still_notices_a_corrected_file(project):
    two_batches(project, {"calendar": days(2)}, last=2)
    project.job("x/x", "select 1")
    project.job("y/y", "select 2")
    project.yaml_job("f/o", load=f"in/o_{DAY}.csv", target="o", mode="by_date", settle="0s")
    for day in (1, 2):
        send(project, "o", day, day)
    succeeds(project)
    two_batches(project, {"calendar": days(2)}, last=2, moved=True)
    assert succeeds(project) == []
    send(project, "o", 1, 10)
    assert succeeds(project, stale=True) == [("f/o", D1)]


def test_dates_that_move_to_a_new_batch_end_when_they_did(project):
    project.configure(batches={"n": {"calendar": days(1)}})
    project.job("x/a", "select 1")
    project.job("y/b", "select 2")
    succeeds(project)
    [before] = project.status()
    batches = {name: {"calendar": days(1), "groups": [group]} for name, group in ("nx", "my")}
    project.configure(batches=batches)
    assert {row["ended_at"] for row in project.status()} == {before["ended_at"]}


def test_under_another_calendar_a_job_skips_what_its_work_covers(project):
    month = {"every": "month", "start": D1, "end": D1}
    project.configure(batches={"n": {"calendar": month}})
    adds(project, "a")
    succeeds(project)
    project.configure(batches={"d": {"calendar": days(1) | {"end": "2013-02-02"}}})
    assert succeeds(project) == [("a", "2013-02-01"), ("a", "2013-02-02")]
    project.configure(batches={"m": {"calendar": month | {"end": "2013-02-01"}}})
    assert "part of this period" in project.cli("run", expect=3).out
    assert len(dates(project)) == 3


def test_a_job_may_not_leave_behind_a_date_that_it_owes(project):
    project.configure(batches={"n": {"calendar": days(2)}})
    adds(project, "a")
    project.run(date=D1)
    project.configure(batches={"m": {"calendar": days(4, first=3)}})
    assert f"a still owes {D2}" in project.cli("run", expect=2).err


@pytest.mark.parametrize(
    ("before", "after"), [({}, {}), ({}, {"calendar": days(2)}), ({"calendar": days(2)}, {})]
)
def test_a_move_to_or_from_a_batch_without_a_calendar_repeats_nothing(project, before, after):
    project.write("in.csv", "n\n1\n")
    project.sql("create table t (n int)")
    project.yaml_job("x/o", load="in.csv", target="o", settle="0s")
    project.job("y/y", "select 1")
    project.job("f/a", "insert into t from o")
    for one, two in ((["x", "f"], ["y"]), (["x"], ["y", "f"])):
        rows = project.column("from t")
        batches = {"one": {"groups": one, **before}, "two": {"groups": two, **after}}
        project.configure(batches=batches)
        succeeds(project)
    assert project.column("from t") == rows != []


def test_the_default_batch_may_be_given_a_name(project):
    project.write("in.csv", "n\n1\n")
    project.yaml_job("o", load="in.csv", target="o", settle="0s")
    project.job("a", "create table if not exists t (n int); insert into t from o")
    succeeds(project)
    project.configure(batches={"adhoc": {}})
    assert succeeds(project) == []


def test_a_renamed_event_keeps_those_that_wait(project):
    project.sql("create table t (n int)")
    project.job("e/a", "insert into t values (1)")
    project.configure(events={"old": {"groups": ["e"]}})
    project.cli("area", "pause", "e", expect=0)
    project.cli("event", "send", "old")
    project.configure(events={"new": {"groups": ["g"]}})
    move(project, "jobs/e", "jobs/g")
    assert "the area g, which is paused" in project.cli("run", expect=3).out
    project.cli("area", "resume", "g", expect=0)
    succeeds(project)
    assert project.column("from t") == [1]


def test_a_switch_and_a_stop_outlast_new_names(project):
    project.daily(1, batch={"stages": [{"name": "old", "groups": ["f"]}]})
    adds(project, "f/a")
    adds(project, "f/off", "u")
    project.cli("job", "off", "f/off", expect=0)
    project.cli("batch", "stop", "nightly", "--date", D1, "--as", "failed", expect=0)
    project.daily(1, batch={"stages": [{"name": "new", "groups": ["f"]}]})
    move(project, "jobs/f/off.sql", "jobs/f/still_off.sql")
    assert "stopped by an operator" in project.cli("why", "f/a").out
    assert succeeds(project) == [("f/a", D1)]


def in_contexts(project, last, context, **batch):
    project.daily(last, batch={"context": context, **batch})
    adds(project, "a", value=" || ".join(f"{{{{ context.{c} }}}}" for c in context))


def test_a_renamed_context_column_carries_on(project):
    in_contexts(project, 2, {"region": ["e", "w"], "kind": ["x"]})
    project.run(date=D1)
    in_contexts(project, 2, {"kind": ["x"], "zone": ["w", "e"]})
    succeeds(project)
    assert dates(project) == [1, 1, 2, 2]


@pytest.mark.parametrize(("was", "rows"), [("w", [1, 1, 2, 2]), (None, [1, 1, 1, 2, 2])])
def test_a_context_value_that_replaces_another_needs_a_setting(project, was, rows):
    in_contexts(project, 1, {"region": ["e", "w"]})
    succeeds(project)
    in_contexts(project, 1, {"region": ["e", "west"]})
    assert "`context_renamed_from: {west: w}`" in project.cli("run", expect=2).err
    for last in (1, 2):
        in_contexts(project, last, {"region": ["e", "west"]}, context_renamed_from={"west": was})
        succeeds(project)
    assert dates(project) == rows


def test_new_context_columns_start_where_the_work_stood(project):
    project.daily(3)
    adds(project, "a")
    project.run(date=D1)
    in_contexts(project, 3, {"region": ["e", "w"]})
    succeeds(project)
    assert dates(project) == [1, 2, 2, 3, 3]


@pytest.mark.parametrize("ledger", ["kept", "of an earlier release"])
def test_a_table_that_has_lost_its_writer_stops_its_readers(two_nights, ledger):
    project = two_nights
    project.job("f/report", "create or replace table r as from t")
    succeeds(project)
    if ledger != "kept":
        query_ledger(project, "delete from controls where kind = 'definitions'")
    adds(project, "f/a", "t2")
    project.configure(batches={"n": {"calendar": days(3)}})
    assert "reads t" in project.cli("why", "f/report").out.replace("main.", "")
    assert "sources: {main.t: ignore}" in project.cli("run", expect=3).out
    project.job("f/report", "create or replace table r as from t", sources={"t": "ignore"})
    assert succeeds(project) == [("f/report", D3)]


def test_names_do_not_change_under_a_run_that_is_going(two_nights):
    project, seen = two_nights, []
    project.configure(batches={"n": {"calendar": days(3)}})

    def rename_once(event):
        if type(event).__name__ == "JobStarted":
            move(project, "jobs/f/a.sql", "jobs/f/b.sql")
            seen.extend([project.jobs(D3), project.cli("job", "off", "f/b").status])

    assert ran(project.run(listener=rename_once)) == [("f/a", D3)]
    assert seen == [{"f/b": "RUNNING"}, 2]
    assert succeeds(project) == []


MAKE = "create schema if not exists s; set threads = 1; create table t (n int)"
FILL = "begin; insert into t values (1); commit"


@pytest.mark.parametrize(
    ("files", "rows", "says"),
    [
        ({"1": MAKE, "2": FILL}, [1], ""),
        ({"a/1": MAKE, "b": FILL}, [1], "has already run, as setup/2.sql"),
        ({"1": MAKE, "2": "insert into t values (2)", "3": FILL}, [1, 2], "Ran setup/2.sql"),
        ({"all": f"{MAKE}; {FILL}"}, [1], "as part of other files"),
        ({"1": MAKE, "2": f"{FILL}; insert into t values (2)"}, [1], "Warning: setup/2.sql"),
        ({"1": MAKE, "3": f"{FILL}; insert into t values (2)"}, [1], "Put setup/2.sql back"),
    ],
)
def test_a_setup_file_runs_once_under_any_name(project, files, rows, says):
    project.job("a", "select 1")
    for each in ({"1": MAKE, "2": FILL}, files):
        shutil.rmtree(project.root / "setup", ignore_errors=True)
        for name, sql in each.items():
            project.write(f"setup/{name}.sql", sql)
        text = project.cli("run").text
    assert says in text and ("setup/" in text) == bool(says)
    assert "already run," not in project.cli("run").text
    assert project.column("from t order by 1") == rows


@pytest.mark.parametrize(
    "how", ["alter table t rename to t2", "create table t2 as from t", "select 'a fresh table'"]
)
def test_files_are_appended_once_to_a_table_with_a_new_name(project, how):
    for number, target in enumerate(["t", "t2", "t2"]):
        project.write(f"in/{number}.csv", f"n\n{number}\n")
        project.yaml_job("o", load="in/*.csv", target=target, mode="append", settle="0s")
        succeeds(project)
        project.sql("select 1" if number else how)
    assert project.column("select n from t2 order by 1") == [0, 1, 2]


def test_a_job_keeps_its_dates_when_it_moves_to_a_job_table(two_nights):
    project = two_nights
    row = f'g,t,1,"insert into t values ({DAY}, 1)"'
    project.write("rows.csv", f"Job_Group,Destination,Run_Order,Query_Text\n{row}\n")
    remove(project, "f/a")
    project.configure(batches={"n": {"calendar": days(3)}}, vault={"file": "rows.csv"})
    assert len(succeeds(project)) == 1
    assert dates(project) == [1, 2, 3]
