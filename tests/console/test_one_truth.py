"""Pages agree with the command line, and what an operator decided holds."""

import re
import threading

from tests.console.visiting import failed_night, text_of
from tests.history import shop
from tests.hub.serving import wait
from tests.projects import wait_until
from vault_engine.app import running
from vault_engine.app.signals import carry_out, claim_next
from vault_engine.app.vault import Vault
from vault_engine.reports import preview
from vault_engine.runner.cancellation import Cancellation
from vault_engine.runner.report import RunReport
from vault_engine.signals.run_requests import RequestQueue

DAY = {"batch": "nightly", "date": "2013-01-01"}
STOP = DAY | {"as": "failed"}
TABLE = "create or replace table a as select 1 as n"


def test_a_stop_cancels_the_earlier_requests_that_would_lift_it(project, console):
    project.daily(2)
    project.job("a", TABLE)
    visitor = console()
    visitor.do("run")
    visitor.do("run", batch="nightly", date="2013-01-02")
    assert "run.cancel 1" in visitor.do("batch-stop", **STOP)
    assert "was stopped after this was asked for" in visitor.read("/")
    assert "run.cancel 2" in visitor.do("run-cancel", id=2)
    visitor.do("run-cancel", 409, id=2)
    visitor.do("run", **DAY)
    with Vault(project.root, None, project.clock) as vault:
        claim = claim_next(vault)
        assert claim.request_id == 3
        carry_out(vault, claim, Cancellation())
    assert project.dates()["2013-01-01"] == "SUCCESS"


def test_a_request_that_was_taken_up_does_not_begin_after_a_stop(project, console, monkeypatch):
    project.daily(2)
    project.job("a", TABLE)
    visitor = console()
    with Vault(project.root, None, project.clock) as vault:
        visitor.do("run")
        claim = claim_next(vault)
        bind = running.bind  # The last thing before its plan.
        monkeypatch.setattr(
            running, "bind", lambda *a: (bind(*a), visitor.do("batch-stop", **STOP))
        )
        carry_out(vault, claim, Cancellation())

        visitor.do("run")
        claim_next(vault)  # Its server dies.
        visitor.do("batch-stop", **STOP | {"date": "2013-01-02"})
        wait(project, 600)
        assert claim_next(vault) is None
    assert "run.cancel 2" in visitor.read("/audit")
    assert set(project.dates().values()) == {"FAILED"}
    assert project.log() == []


def test_a_request_that_a_restart_cuts_short_does_not_lift_a_stop(project, console):
    project.daily(1)
    project.job("a", TABLE)
    visitor = console()
    visitor.do("run")

    def stopped_and_then_cancelled():
        visitor.do("batch-stop", **STOP)
        return RunReport(cancelled=True, error="The server is stopping.")

    with project.vault() as vault:
        queue = RequestQueue(vault.ledger, vault.clock, 60)
        queue.carry_out(claim_next(vault), stopped_and_then_cancelled)
        assert claim_next(vault) is None
    assert "run.cancel 1" in visitor.read("/audit")
    assert project.dates() == {"2013-01-01": "FAILED"}


def test_a_broken_project_is_a_banner_over_pages_that_work(project, console):
    failed_night(project, days=2)
    visitor = console()
    visitor.read("/")
    project.job("mart/daily", "select 'unclosed")
    wait_until(lambda: "The project has problems" in visitor.read("/"))
    text = visitor.read("/batches")
    assert "jobs/mart/daily.sql:1" in text and "2013-01-02" in text
    assert (
        "is stopped"
        in visitor.http.post(
            "/do/batch-stop", data=STOP | {"token": visitor.token()}, follow_redirects=True
        ).text
    )
    refused = visitor.http.post("/do/run", data={"token": visitor.token()})
    assert refused.is_error and "nothing can run" in refused.text
    project.job("mart/daily", TABLE)
    wait_until(lambda: "The project has problems" not in visitor.read("/"))


def test_pages_say_when_the_warehouse_is_not_the_ledgers(project, console, monkeypatch):
    project.daily(1)
    project.job("a", TABLE)
    project.run()
    visitor = console()
    assert "Nothing needs you" in visitor.read("/")
    with Vault(project.root) as vault:
        vault.project.settings.warehouse.file(project.root).unlink()
    assert "The ledger and the warehouse disagree" in visitor.read("/")
    with monkeypatch.context() as patch:
        patch.delattr("vault_engine.app.agreement.check_agreement")
        assert "qvault recover" in visitor.read("/jobs")
    project.cli("recover", expect=0)
    assert "qvault recover" not in visitor.read("/jobs")


def test_a_retried_event_runs_without_a_resident_worker(project, console):
    project.configure(events={"placed": {"groups": ["live"]}})
    project.job("live/note", "create or replace table notes as select cast('x' as int) as n")
    visitor = console()
    sent = visitor.server.caller().post("/v1/rtevent", {"eventName": "placed", "payload": {}})
    project.run()
    project.job("live/note", "create or replace table notes as select 1 as n")
    visitor.do("event-retry", id=sent["actionId"])
    with Vault(project.root, None, project.clock) as vault:
        carry_out(vault, claim_next(vault), Cancellation())
    assert "Success" in visitor.read(f"/event?id={sent['actionId']}")


def test_a_corrected_file_shows_before_any_run_has_noticed_it(project, console):
    shop.shop(project, days=1)
    project.daily(1, business_areas={"shop": {"jobs": ["s/balance"]}})
    project.job("s/balance", shop.BALANCE)
    project.yaml_job("s/note", command=["true"], sources=["s.balance"], repeatable=False)
    project.run()
    visitor = console()
    assert "shop Ready" in visitor.read("/")
    shop.deliver(project, 1, "1,55")
    text = visitor.read("/")
    assert "1 date stale" in text and "shop Stale" in text
    assert "Restate what is stale" in visitor.read("/batches")

    assert re.search("Will be left out: [^.]*s/note", visitor.read("/preview?mode=stale"))
    visitor.do("run", mode="stale")
    with Vault(project.root, None, project.clock) as vault:
        carry_out(vault, claim_next(vault), Cancellation())
    assert re.search("Ended with work left .* Left out: [^.]*s/note", visitor.read("/"))


def test_each_deadline_has_its_own_path_and_margin(project, console):
    project.set_time("2013-01-02T01:00:00+00:00")
    kpis = {
        "soon": {"jobs": ["b"], "finish_by": "01:30"},
        "later": {"jobs": ["c"], "finish_by": "06:00"},
    }
    project.daily(1, kpis=kpis, workers=4)
    project.job("a", TABLE, estimate="3h")
    project.job("b", "create or replace table b as select 1 as n", estimate="40m")
    project.job("c", "create or replace table c as select * from b", estimate="20m")
    visitor = console()
    text = visitor.read("/run?batch=nightly")
    assert re.findall(r"On the critical path: (\w)", text) == ["b"]
    assert re.search(r"10m( \d+s)? late .* (4h|3h 59m) to spare", text)
    assert "Path to later : b → c" in text
    assert "/deadline?kind=kpi&amp;name=later" in visitor.get("/").text
    assert re.findall(r"(\w) To come", visitor.read("/deadline?kind=kpi&name=later")) == ["b", "c"]
    supposed = visitor.read("/what-if?takes=c&takes_value=5h")
    assert re.search(r"2 deadlines would be missed.* later KPI Missed: 40m( \d+s)? late", supposed)
    assert "Write 2x" in visitor.read("/what-if?takes=c&takes_value=long", 422)
    text = visitor.read("/run?batch=nightly&kpi=later")
    assert re.findall(r"On the critical path: (\w)", text) == ["b", "c"]


def test_a_date_that_ran_with_a_statement_off_says_so_afterwards(project, console):
    failed_night(project)
    visitor, switch = console(), {"job": "sales/fact", "statement": 2}
    visitor.do("job-switch", switch="off", **switch)
    last = switch | {"statement": 3, "back": "/job?name=sales/fact"}
    assert "has no statement left to run" in visitor.do("job-switch", switch="off", **last)
    visitor.do("job-switch", switch="on", **last)
    project.run()
    visitor.do("job-switch", switch="on", **switch)
    text = visitor.read("/run?batch=nightly")
    assert "sales/fact ran without statement 2." in text and text.count("Partly run") == 2
    assert "2013-01-01 nightly Partly run" in visitor.read("/")
    assert "2013-01-01 Partly run" in visitor.read("/batches")
    assert "sales/fact Ran without statement 2" in visitor.read("/job?name=sales/fact")


def test_a_date_is_partly_run_again_when_its_rerun_is_reversed(project, console):
    project.daily(1)
    project.job("a", "create table if not exists s.a (n int); insert into s.a values (1)")
    visitor, switch = console(), {"job": "a", "statement": 2}
    visitor.do("job-switch", switch="off", **switch)
    project.run()
    visitor.do("job-switch", switch="on", **switch)
    project.cli("run", "--rerun", expect=0)
    assert "Partly run" not in visitor.read("/run?batch=nightly")
    project.cli("undo", "--last", expect=0)
    assert "a ran without statement 2." in visitor.read("/run?batch=nightly")


def test_events_lists_every_date_of_a_flag(project, console):
    project.daily(9)
    project.job("a", TABLE, flags=["ready"])
    visitor, dates = console(), [f"2013-01-0{day}" for day in range(1, 10)]
    for date in dates:
        visitor.do("flag", flag="ready", date=date, verb="set")
    text = visitor.read("/events")
    assert "and 2 more" in text and all(date in text for date in dates)


def test_a_long_preview_shows_its_plan_before_its_button(project, console, monkeypatch):
    failed_night(project)
    released, rehearse = threading.Event(), preview.rehearse
    monkeypatch.setattr(preview, "LONG_REHEARSAL", 0)
    monkeypatch.setattr(
        preview, "rehearse", lambda planner: released.wait(120) and rehearse(planner)
    )
    visitor, path = console(), "/preview?mode=run"
    try:
        draft = wait_until(lambda: "Jobs 2" in (t := text_of(visitor.http.get(path))) and t)
    finally:
        released.set()
    assert "1 to resume" in draft and "1 to run" in draft and "Run 2 jobs" not in draft
    assert "Run 2 jobs" in visitor.read(path)
