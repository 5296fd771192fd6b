import re

from tests.console.visiting import failed_night
from tests.history import shop
from tests.hub.serving import wait
from tests.projects import wait_until

DAY = {"batch": "nightly", "date": "2013-01-01"}


def test_dates_are_initialised_again_only_on_purpose(project, console):
    calendar = {"every": "day", "start": "2013-01-01", "end": "2013-01-05", "auto_init": False}
    project.configure(batches={"nightly": {"calendar": calendar}})
    project.job("a", "create or replace table a as select 1 as n")
    visitor = console()
    text = visitor.do("batch-init", batch="nightly", increment="2")
    assert "Opened 2 dates, 2013-01-01 to 2013-01-02." in text
    project.run()
    again = {"batch": "nightly", "first": "2013-01-02", "last": "2013-01-03"}
    assert "tick the box" in visitor.do("batch-init", 409, **again)
    assert project.dates() == {"2013-01-01": "SUCCESS", "2013-01-02": "SUCCESS"}
    assert visitor.do("batch-init", again="on", **again).count("batch.init") == 2
    assert list(project.dates().values()) == ["SUCCESS", "OPEN", "OPEN"]


def test_the_preview_lists_the_replay_that_the_rerun_then_does(project, console):
    project.daily(2)
    project.job("stage", "create or replace table stage as select {{ business_date }} as day")
    project.job(
        "fact",
        """
        create table if not exists fact (day date);
        delete from fact where day = {{ business_date }};
        insert into fact select day from stage;
        """,
    )
    project.run()
    before, visitor = len(project.log()), console(background=True)
    text = visitor.read("/preview?mode=rerun&job=fact&date=2013-01-01")
    steps = re.findall(
        r"(2013-01-0\d) (stage|fact) (?:rerun|rebuild)", text.split("In the order")[1]
    )
    assert steps == [("2013-01-01", "stage"), ("2013-01-01", "fact"), ("2013-01-02", "stage")]
    assert project.dates() == {"2013-01-01": "SUCCESS", "2013-01-02": "SUCCESS"}
    for _ in range(2):
        assert "Request 1 is queued" in visitor.do(
            "run", mode="rerun", job="fact", nonce="n", **DAY
        )
    wait_until(lambda: "Request 1:" not in visitor.read("/"))
    ran = [(row["business_date"], row["job"]) for row in project.log()[before:]]
    assert list(dict.fromkeys(ran)) == steps


def test_jobs_are_skipped_resolved_and_switched_and_dates_stopped(project, console):
    failed_night(project, days=3)
    visitor = console()
    visitor.do("job-resolve", job="sales/fact", way="done", **DAY)
    visitor.do("job-skip", job="mart/daily", **DAY)
    assert project.jobs("2013-01-01") == {
        "raw/orders": "SUCCESS",
        "sales/fact": "SUCCESS",
        "mart/daily": "MISSED",
    }
    visitor.do("batch-stop", batch="nightly", date="2013-01-02", **{"as": "aborted"})
    visitor.do("batch-stop", batch="nightly", date="2013-01-03", **{"as": "failed"})
    assert list(project.dates().values()) == ["WARNING", "ABORTED", "FAILED"]
    visitor.do("job-switch", job="mart/daily", switch="off")
    visitor.do("job-prioritize", job="sales/fact")
    tonight = visitor.do("area", area="raw", verb="pause", back="/")
    for override in ("mart/daily is switched off", "sales/fact goes first", "raw is paused"):
        assert override in tonight
    assert "was stopped by an operator" in tonight
    assert "mart/daily Skipped" in visitor.read("/run?batch=nightly&date=2013-01-03")
    actions = re.findall(r"\(console\) (\S+)", visitor.read("/audit"))
    assert actions[::-1] == [
        *("job.resolve", "job.skip", "batch.stop", "batch.stop"),
        *("job.off", "job.prioritize", "area.pause"),
    ]


def test_a_refused_action_changes_and_records_nothing(project, console):
    failed_night(project)
    visitor = console()
    switch = {"job": "sales/fact", "switch": "off"}
    assert "has been edited" in visitor.do(
        "job-switch", 409, statement=2, fingerprint="x", **switch
    )
    assert "from 1 to 3" in visitor.do("job-switch", 422, statement=0, **switch)
    assert "nothing to skip" in visitor.do("job-skip", 422, job="raw/orders", **DAY)
    assert "no batch" in visitor.do("run", 422, batch="weekly")
    assert "Shorten it" in visitor.do("run", 413, batch="x" * 500_001)
    assert "(console)" not in visitor.read("/audit")
    assert "Overrides" not in visitor.read("/")


def test_a_team_signs_up_and_the_owner_decides(project, console):
    visitor = console(host="0.0.0.0")
    secret = re.search(r"qvs_\S+", visitor.do("request-client", name="billing"))[0]
    visitor.do("login", 401, secret=secret)
    visitor.sign_in("dana", "operator")
    visitor.do("decide", id=1, verb="approve")
    assert "not valid JSON" in visitor.do("request-topic", 400, name="lake/loads", schema="{")
    visitor.do("request-topic", name="lake/loads", team="lake", schema='{"type": "object"}')
    visitor.do("decide", id=2, verb="approve")

    visitor.do("login", secret=secret, back="/portal")
    wanted = {"name": "billing/loads", "topic": "lake/loads", "back": "/portal"}
    visitor.do("request-subscription", 403, team="lake", **wanted)
    assert "waits for the approval of lake" in visitor.do("request-subscription", **wanted)
    visitor.do("decide", 403, id=3, verb="approve")
    visitor.sign_in("lake")
    assert "billing/loads is approved" in visitor.do("decide", id=3, verb="approve", back="/portal")


def test_the_hub_shows_flows_lag_and_dead_letters_and_delivers_them_again(project, console):
    visitor = console()
    lake, path = visitor.server.caller(), "/v1/projects/lake/subscriptions/mine"
    lake.put("/v1/projects/lake/topics/loads", {})
    lake.put(path, {"topic": "lake/loads", "maxDeliveryAttempts": 1})
    lake.publish({"table": "orders"})
    wait(project, 1200)
    text = visitor.read("/hub")
    assert "lake 1 message lake/loads lake lake/mine" in text and "Pull 1 20m" in text
    lake.pull(path)
    wait(project, 60)
    assert '"table": "orders"' in visitor.read("/subscription?name=lake/mine")
    assert "1 message will be delivered again" in visitor.do("replay", subscription="lake/mine")
    assert len(lake.pull(path)) == 1


def test_a_skip_may_keep_the_rows_of_a_job_that_failed(project, console):
    shop.shop(project, days=1)
    shop.trip(project, 1)
    project.job("s/balance", shop.BALANCE + shop.TRIP)
    project.run()
    notice = console().do("job-skip", job="s/balance", rows="keep", **DAY)
    assert "stays in its tables" in notice
    project.run()
    assert shop.total(project) == [1]
