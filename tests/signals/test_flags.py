import threading

import pytest

from tests.projects import ran, wait_until


def flagged_job(project, name="a", flags=("ready",)):
    project.job(
        name,
        f"""
        CREATE TABLE IF NOT EXISTS t.{name.replace("/", "_")} (d TIMESTAMP);
        INSERT INTO t.{name.replace("/", "_")} VALUES ({{{{ business_date }}}});
        """,
        flags=list(flags),
    )


def test_case_8_fridays_flag_comes_on_saturday(project, serve):
    calendar = {"start": "2013-01-04", "weekdays": ["mon", "tue", "wed", "thu", "fri"]}
    project.configure(batches={"nightly": {"calendar": calendar}})
    flagged_job(project)
    project.set_time("2013-01-05T01:00+00:00")
    assert ran(project.run()) == []
    caller = serve().caller()
    reply = caller.post("/v1/flag", {"name": "ready", "date": "2013-01-04", "systemName": "dw"})
    assert reply == {"status": "accepted"}
    assert ran(project.run()) == [("a", "2013-01-04")]

    refused = caller.post("/v1/flag", {"name": "ready", "date": "2013-01-05"}, expect=422)
    assert "Saturday" in refused["error"] and "2013-01-07" in refused["error"]
    caller.post("/v1/flag", {"name": "ready", "date": "2013-01-07"})
    assert ran(project.run()) == []
    project.set_time("2013-01-08T01:00+00:00")
    assert ran(project.run()) == [("a", "2013-01-07")]


def test_case_11_a_flag_holds_back_only_what_needs_it(project):
    project.daily(1)
    project.job("a", "CREATE OR REPLACE TABLE t.a AS SELECT 1 x", flags=["ready", "checked"])
    project.job("b", "CREATE OR REPLACE TABLE t.b AS SELECT * FROM t.a")
    project.job("c", "CREATE OR REPLACE TABLE t.c AS SELECT 1 x")
    report = project.run()
    assert (ran(report), report.exit_status) == ([("c", "2013-01-01")], 3)
    project.cli("flag", "set", "ready", "--date", "2013-01-01", expect=0)
    assert "the flag checked" in project.cli("why", "b").out
    project.cli("flag", "set", "checked", "--date", "2013-01-01", expect=0)
    assert [job for job, _ in ran(project.run())] == ["a", "b"]
    project.cli("flag", "set", "ready", "--date", "2013-01-01", expect=0)
    assert ran(project.run()) == []
    assert project.dates() == {"2013-01-01": "SUCCESS"}


def test_case_17_flags_and_status_during_a_backfill(project, serve):
    calendar = {"start": "2013-01-01", "end": "2013-02-09"}
    project.configure(batches={"nightly": {"calendar": calendar}})
    project.job("free", "CREATE OR REPLACE TABLE t.free AS SELECT {{ business_date }} d")
    flagged_job(project)
    caller = serve().caller()
    with project.vault() as vault:
        dates = [period.key for period in vault.catalog.batches["nightly"].calendar.periods()]
    with project.start("run") as backfill:
        wait_until(lambda: project.log("free"))
        for number, date in enumerate(dates):
            caller.post("/v1/flag", {"name": "ready", "date": date})
            if number % 10 == 0:
                assert project.json("status")
        output = backfill.communicate()[0]
    assert backfill.returncode in (0, 3) and "locked" not in output, output
    assert project.run().exit_status == 0
    assert project.sql("SELECT count(*), count(DISTINCT d) FROM t.a") == [(40, 40)]


def test_a_running_run_takes_up_a_flag(project, serve):
    project.daily(1)
    flagged_job(project)
    gate = project.root / "gate"
    script = f"import os, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.05)"
    project.yaml_job("slow", command=["python3", "-c", script], target="t.slow")
    caller, reports = serve().caller(), []
    run = threading.Thread(target=lambda: reports.append(project.run()))
    run.start()
    try:
        wait_until(lambda: project.jobs("2013-01-01")["slow"] == "RUNNING")
        caller.post("/v1/flag", {"name": "ready", "date": "2013-01-01"})
        wait_until(lambda: project.jobs("2013-01-01")["a"] == "SUCCESS")
    finally:
        gate.touch()
        run.join()
    assert reports[0].exit_status == 0


@pytest.mark.parametrize("spelled", ["20130102", " 2013-01-02 ", "2013-01-02T00:00:00"])
def test_a_date_is_spelled_as_each_calendar_does(project, spelled):
    start = {"start": "2013-01-02", "end": "2013-01-02T00:00"}
    project.configure(
        batches={
            "daily": {"groups": ["d"], "calendar": start},
            "hourly": {"groups": ["h"], "calendar": start | {"every": "hour"}},
        }
    )
    flagged_job(project, "d/a")
    flagged_job(project, "h/a")
    project.cli("flag", "set", "ready", "--date", spelled, expect=0)
    assert sorted(ran(project.run())) == [("d/a", "2013-01-02"), ("h/a", "2013-01-02T00:00")]


def test_a_cleared_flag_holds_again(project):
    project.daily(2)
    flagged_job(project)
    for date in ("2013-01-01", "2013-01-02"):
        project.cli("flag", "set", "ready", "--date", date, expect=0)
    project.cli("flag", "clear", "ready", "--date", "2013-01-02", expect=0)
    assert project.json("flag", "list") == [
        {"name": "ready", "jobs": ["a"], "dates": ["2013-01-01"]}
    ]
    assert ran(project.run()) == [("a", "2013-01-01")]


def test_without_a_calendar_each_new_date_releases_one_run(project):
    project.job("a", "CREATE OR REPLACE TABLE t.a AS SELECT 1 x", flags=["ready"])
    for date, expected in (("2013-01-01", ["a"]), ("2013-01-01", []), ("2013-01-02", ["a"])):
        project.cli("flag", "set", "ready", "--date", date, expect=0)
        assert ran(project.run(attended=False)) == expected


def test_clearing_a_used_flag_without_a_calendar_releases_nothing(project):
    project.job("a", "CREATE OR REPLACE TABLE t.a AS SELECT 1 x", flags=["ready"])
    for date in ("2013-01-01", "2013-01-02"):
        project.cli("flag", "set", "ready", "--date", date, expect=0)
        assert ran(project.run()) == ["a"]
    project.cli("flag", "clear", "ready", "--date", "2013-01-02", expect=0)
    assert ran(project.run()) == []


@pytest.mark.parametrize(
    ("name", "date", "said"),
    [
        ("redy", "2013-01-01", "Did you mean `ready`?"),
        ("ready", "01/02/2013", "is not a date"),
        ("ready", "", "is not a date"),
        ("ready", "2012-12-31", "before `start"),
        ("ready", "2013-01-01T06:00", "not on the calendar"),
    ],
)
def test_a_flag_that_fits_nothing_is_refused(project, name, date, said):
    project.daily(2)
    flagged_job(project)
    assert said in project.cli("flag", "set", name, "--date", date, expect=2).err
    assert project.json("flag", "list")[0]["dates"] == []
