"""Late data, the three rerun modes, and replay."""

import gzip

import pytest

from tests.demo.figures import assert_daily_figures, end_on
from tests.planner.builders import DAY, file_job, mend, numbers, send, table_job, trip
from tests.projects import ran

D1, D2, D3 = "2013-01-01", "2013-01-02", "2013-01-03"


def loaded(project, rerun="manual"):
    project.daily(3, {"rerun": rerun})
    file_job(project, "staging", [10, 20, 30])
    table_job(project, "fact", "staging")
    project.job("total", "create or replace table total as select sum(n) as n from fact")
    project.cli("run", expect=0)
    return project


def test_the_demo_shows_a_file_sent_again_as_stale_and_one_command_restates_it(demo):
    end_on(demo, "2013-01-04")
    file = demo.root / "landing/flights_2013-01-02.csv.gz"
    whole = file.read_bytes()
    file.write_bytes(gzip.compress(b"".join(gzip.decompress(whole).splitlines(True)[:101])))
    demo.cli("run", expect=0)
    file.write_bytes(whole)
    later = [f"2013-01-{day:02}" for day in range(2, 5)]
    assert [day for day, status in demo.dates().items() if status != "SUCCESS"] == later
    assert demo.jobs("2013-01-03")["raw/flights"] == "SUCCESS"
    assert {job for job, status in demo.jobs("2013-01-02").items() if status == "STALE"} == {
        "raw/flights",
        "dim/plane",
        "fact/flights",
        "mart/carrier_daily",
        "mart/airport_hourly",
    }
    assert "run --stale" in demo.cli("status").out
    report = demo.run(stale=True)
    assert [day for job, day in ran(report) if job == "dim/plane"] == later
    assert_daily_figures(demo.sql, days=4)
    assert set(demo.dates().values()) == {"SUCCESS"}
    assert demo.sql("select distinct day from raw.flights") == [(4,)]


def test_a_closed_date_stays_stale_until_it_is_rerun(project):
    send(loaded(project), "staging", 1, 100)
    assert "STALE work remains for 2013-01-01" in project.cli("run", expect=0).out
    assert numbers(project, "fact") == [11, 21, 31]
    project.cli("run", "--date", D1, "--rerun", expect=0)
    assert (numbers(project, "fact"), numbers(project, "staging")) == ([101, 21, 31], [30])
    assert project.column("from total") == [153]
    assert set(project.dates().values()) == {"SUCCESS"}


def test_auto_restates_by_itself(project):
    send(loaded(project, "auto"), "staging", 2, 200)
    project.run(attended=False)
    assert (numbers(project, "fact"), project.column("from total")) == ([11, 201, 31], [243])
    assert project.run(attended=False).attempts == []


def test_never_allows_only_the_latest_date(project):
    loaded(project, "never")
    for command in (["run", "--date", D2, "--rerun"], ["batch", "init", "nightly", "--date", D2]):
        assert "`rerun: never`" in project.cli(*command, expect=2).err
    assert set(project.dates().values()) == {"SUCCESS"}
    assert ("fact", D3) in ran(project.run(rerun=True))


def test_a_dry_run_lists_the_replay_and_changes_nothing(project):
    before = loaded(project).status()
    steps = project.json("run", "fact", "--date", D2, "--rerun", "--dry-run")
    listed = [(step["job"], step["business_date"], step["action"]) for step in steps]
    assert listed == [("staging", D2, "rebuild"), ("fact", D2, "rerun"), ("staging", D3, "rebuild")]
    assert project.status() == before
    assert ran(project.run("fact", date=D2, rerun=True)) == [step[:2] for step in listed]


def test_a_rebuild_from_unchanged_inputs_makes_nothing_stale(project):
    loaded(project).run("staging", date=D1, rerun=True)
    assert set(project.dates().values()) == {"SUCCESS"}


def test_a_replay_is_refused_when_a_file_that_it_needs_is_gone(project):
    before = loaded(project).status()
    (project.root / f"in/staging_{D3}.csv").unlink()
    message = project.cli("run", "fact", "--date", D1, "--rerun", expect=2).err
    assert f"in/staging_{D3}.csv" in message
    assert "main.staging" in message
    assert (project.status(), numbers(project, "staging")) == (before, [30])


def test_a_replay_is_refused_when_a_source_cannot_be_shown_as_it_stood(project):
    project.daily(2)
    table_job(project, "history", keep="all", history=0)
    table_job(project, "report", "history")
    project.run()
    message = project.cli("run", "report", "--date", D1, "--rerun", expect=2).err
    assert "main.history" in message
    assert "no checkpoint" in message
    assert numbers(project, "history") == [1, 1]


def test_work_undone_by_hand_may_be_redone_on_an_old_date(project):
    project.daily(2)
    file_job(project, "staging", [10, 20])
    table_job(project, "history", "staging", keep="all")
    project.run()
    send(project, "staging", 1, 100)
    project.run("staging", stale=True)
    project.sql(f"delete from history where d = '{D1}'")
    project.cli("job", "resolve", "history", "--date", D1, "--redo", expect=0)
    project.cli("run", expect=0)
    assert (numbers(project, "history"), numbers(project, "staging")) == ([101, 21], [20])


def test_a_replay_that_fails_half_way_is_finished_by_the_next_run(project):
    send(loaded(project), "staging", 1, 100)
    trip(project, "fact", D1)
    project.cli("run", "--stale", expect=1)
    assert numbers(project, "staging") == [100]
    mend(project)
    project.cli("run", expect=0)
    assert (numbers(project, "fact"), numbers(project, "staging")) == ([101, 21, 31], [30])


@pytest.mark.parametrize(
    "total",
    [
        f"(select sum(n) from fact where d <= {DAY})",
        f"(select sum(n) from fact where d = {DAY}) + "
        "coalesce((select n from running where d = {{ previous_business_date }}), 0)",
    ],
)
def test_restating_a_date_carries_through_to_later_ones_that_look_back(project, total):
    project.daily(3)
    file_job(project, "staging", [10, 20, 30])
    table_job(project, "fact", "staging")
    table_job(project, "copy", "running")
    project.sql("create table running (d date, n bigint)")
    project.job(
        "running", f"delete from running where d = {DAY}; insert into running select {DAY}, {total}"
    )
    project.run()
    send(project, "staging", 1, 100)
    project.cli("run", "--date", D1, "--rerun", expect=0)
    assert (numbers(project, "running"), numbers(project, "copy")) == (
        [101, 122, 153],
        [102, 123, 154],
    )
    assert set(project.dates().values()) == {"SUCCESS"}


def test_a_replay_hides_later_dates_from_a_reader_of_the_whole_table(project):
    loaded(project)
    project.sql("create table snapshot (d date, n bigint)")
    project.job(
        "snapshot",
        f"delete from snapshot where d = {DAY};"
        f"insert into snapshot select {DAY}, count(*) from fact",
    )
    before = project.sql("from fact order by all")
    project.cli("run", "snapshot", "--date", D1, "--rerun", expect=0)
    assert numbers(project, "snapshot")[0] == 1
    assert project.sql("from fact order by all") == before


def test_a_date_is_not_reloaded_by_itself_from_part_of_its_files(project):
    project.daily(1, {"rerun": "auto"})
    project.yaml_job("a", load=f"in/{DAY}_*.csv", target="t", mode="by_date")
    first = project.write(f"in/{D1}_1.csv", "n\n1\n")
    project.run()
    first.unlink()
    project.write(f"in/{D1}_2.csv", "n\n2\n")
    project.cli("run", expect=0)
    assert (project.jobs(D1), project.column("select n from t")) == ({"a": "STALE"}, [1])
    assert f"no longer has in/{D1}_1.csv" in project.cli("run", "--stale", "--dry-run").out


def test_a_job_that_only_appends_can_take_in_a_date_that_it_missed(project):
    project.daily(3)
    file_job(project, "staging", [10, None, 30], give_up_after="1h")
    table_job(project, "history", "staging", keep="all")
    project.run()
    send(project, "staging", 2, 20)
    project.cli("run", "--stale", expect=0)
    assert (numbers(project, "history"), numbers(project, "staging")) == ([11, 21, 31], [30])


def test_stale_work_that_may_not_run_again_does_not_hold_up_unrelated_work(project):
    project.daily(2)
    file_job(project, "staging", [10, 20])
    file_job(project, "other", [10, 20])
    table_job(project, "history", "staging", keep="all", history=0)
    table_job(project, "after_history", "history")
    table_job(project, "fact", "other")
    project.run()
    send(project, "staging", 1, 100)
    send(project, "other", 1, 100)
    assert "--rebuild" in project.cli("run", "--stale", expect=3).out
    assert (numbers(project, "fact"), numbers(project, "history")) == ([101, 21], [11, 21])
    assert [job for job, status in project.jobs(D1).items() if status == "STALE"] == [
        "staging",
        "history",
        "after_history",
    ]
    project.cli("run", "--stale", expect=2)


def test_a_late_date_of_a_job_that_accumulates_runs_out_of_order_only_when_told(project):
    project.daily(2)
    file_job(project, "staging", [None, 20], give_up_after="1h")
    project.sql("create table total as select 0 as n")
    project.job("total", "update total set n = n + (select n from staging)", history=0)
    project.run()
    send(project, "staging", 1, 10)
    assert "main.total has no checkpoint" in project.cli("run", "--stale", expect=2).err
    project.cli("run", "staging", "--stale", expect=0)
    project.cli("job", "resolve", "total", "--date", D1, "--redo", expect=0)
    project.cli("run", expect=0)
    assert project.column("from total") == [30]


def test_stale_also_restates_dates_that_looked_back_after_the_file_was_sent_again(project):
    project.daily(3)
    file_job(project, "staging", [10, 20, None])
    table_job(project, "kept", "staging")
    project.sql("create table running (d date, n bigint)")
    project.job(
        "running",
        f"delete from running where d = {DAY};"
        f"insert into running select {DAY}, sum(n) from kept where d <= {DAY}",
    )
    project.run()
    send(project, "staging", 1, 11)
    send(project, "staging", 3, 30)
    project.run()
    assert numbers(project, "running") == [11, 32, 63]
    project.cli("run", "--stale", expect=0)
    assert numbers(project, "running") == [12, 33, 64]
    assert set(project.dates().values()) == {"SUCCESS"}


def test_a_table_brought_forward_onto_a_stale_source_stays_stale(project):
    project.daily(2)
    file_job(project, "staging", [10, 20])
    table_job(project, "kept", "staging")
    table_job(project, "latest", "kept", keep="last")
    table_job(project, "fact", "latest")
    project.cli("run", expect=0)
    send(project, "staging", 2, 25)
    assert ("latest", D2) in ran(project.run("fact", date=D1, rerun=True))
    assert set(project.jobs(D2).values()) == {"STALE"}
    project.cli("run", "--stale", expect=0)
    assert numbers(project, "fact") == [13, 28]
    assert set(project.dates().values()) == {"SUCCESS"}
