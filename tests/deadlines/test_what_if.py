"""Critical paths, and forecasts of nights that go otherwise than usual."""

import pytest

from tests.deadlines.nights import at
from vault_engine.common.errors import Refusal
from vault_engine.deadlines.suppositions import read_suppositions
from vault_engine.reports.deadlines import deadline_paths
from vault_engine.reports.what_if import what_if


@pytest.fixture
def sales(project, night):
    """The long branch takes three hours, and the one that waits for a flag ten minutes."""
    kpis = {
        "six": {"jobs": ["s/mart"], "finish_by": "06:00"},
        "brief": {"jobs": ["s/long"], "max_duration": "4h"},
    }
    project.daily(2, kpis=kpis, slas={"morning": {"kpis": ["six", "brief"]}})
    night.job("s/long", estimate="3h")
    night.job("s/short", estimate="10m", flags=["sent"])
    night.job("s/mart", "s/long", "s/short", estimate="1h")


def suppose(night, *typed, **options):
    with night.vault() as vault:
        return what_if(vault.planning, read_suppositions(vault.catalog, typed), **options)


def margins(found, date="2013-01-01"):
    return {
        each.verdict.name: (each.outcome, each.supposed.margin and each.supposed.margin / 60)
        for each in found.consequences
        if each.verdict.business_date == date
    }


def path_to_six(night):
    outlook = night.forecast()
    with night.vault() as vault:
        paths = deadline_paths(vault.ledger, vault.catalog, outlook)
    return next(path for path in paths if path.verdict[1:3] == ("six", "2013-01-01"))


def test_a_late_arrival_moves_the_path_and_says_by_how_much_each_deadline_is_missed(sales, night):
    early = suppose(night, ("comes", "sent", "01:00"))
    assert margins(early) == {"six": ("met", 120), "brief": ("met", 60), "morning": ("met", 60)}
    late = suppose(night, ("comes", "sent", "05:20"))
    assert margins(late) == {
        "six": ("missed", -30),
        "brief": ("met", 60),
        "morning": ("missed", -30),
    }
    six = late.consequences[0]
    assert six.outcome_otherwise == "unknown"
    legs = [(leg.job, leg.awaited, leg.end) for leg in six.supposed.legs]
    assert legs == [("s/short", "The flag sent", at("05:30")), ("s/mart", "", at("06:30"))]
    assert night.kpi().eta is None


def test_a_time_just_past_is_now_and_on_an_overdue_date_it_is_the_next(sales, night):
    [just_past] = suppose(night.to("04:10"), ("comes", "sent", "04:00")).applied
    assert just_past.at == at("04:10")
    [overdue] = suppose(night.to("23:00"), ("comes", "sent", "04:00")).applied
    assert (overdue.business_date, overdue.at) == ("2013-01-01", at("04:00") + 86400)


def test_a_slow_job_counts_from_its_real_start_and_only_on_one_date(sales, night):
    night.flag("sent")
    assert night.start() == "s/long"
    found = suppose(night.to("02:00"), ("takes", "s.long", "2x"))
    assert margins(found)["six"] == ("missed", -60) and margins(found)["brief"] == ("missed", -120)
    assert margins(found, "2013-01-02")["brief"] == ("met", 60)
    later = suppose(night, ("takes", "s/long", "5h"), date="2013-01-02")
    assert margins(later) == {} and margins(later, "2013-01-02")["brief"] == ("missed", -60)


def test_a_skip_loses_what_needs_the_job_and_a_resumption_gives_a_time(sales, night):
    night.flag("sent")
    night.work(30, error="no such column")
    held = path_to_six(night)
    assert [(leg.job, leg.state) for leg in held.legs] == [("s/long", "held"), ("s/mart", "held")]
    assert margins(suppose(night, ("resumes", "s/long", "02:30")))["six"] == ("missed", -30)
    assert margins(suppose(night, ("resumes", "s/long", "now")))["six"] == ("met", 90)
    skipped = suppose(night, ("skip", "s/long", ""))
    assert set(margins(skipped).values()) == {("missed", None)}
    assert night.project.jobs("2013-01-01")["s/long"] == "FAILED"


def test_a_finished_night_has_the_path_that_it_took_and_can_be_played_again(sales, night):
    night.work(60)
    night.to("02:00").flag("sent")
    night.to("02:15").work(10)
    night.work(20)
    path = path_to_six(night)
    legs = [(leg.job, leg.awaited_at, leg.waited) for leg in path.legs]
    assert legs == [("s/short", at("02:00"), 900), ("s/mart", None, 0)]
    assert path.margin == at("06:00") - at("02:45")

    again = suppose(night, ("takes", "s/long", "6x"), date="2013-01-01")
    assert again.afresh == "2013-01-01" and margins(again)["six"] == ("missed", -20)
    assert "s/long for 2013-01-01, which takes about 6h" in again.consequences[0].verdict.reason
    assert again.consequences[-1].usual.margin == at("06:00") - at("02:30")


def test_a_file_that_is_there_may_be_supposed_late_once_no_night_is_to_come(project):
    project.daily(1, kpis={"six": {"jobs": ["orders"], "finish_by": "06:00"}})
    project.write("landing/2013-01-01.csv", "n\n1\n")
    project.yaml_job("orders", load="landing/{{ business_date }}.csv", target="raw.orders")
    project.run()
    [six] = project.json("what-if", "--comes", "raw.orders=07:00", "--takes", "orders=1m")[
        "deadlines"
    ]
    assert (six["outcome"], six["margin_seconds"]) == ("missed", -3660)
    assert six["otherwise"]["outcome"] == "met"
    assert "1h late" in project.cli("what-if", "--comes", "orders=07:00", expect=0).out
    assert "orders  done" in project.cli("forecast", "--paths", expect=0).out
    assert "Write it like orders=2x" in project.cli("what-if", "--takes", "orders", expect=2).err


@pytest.mark.parametrize(
    ("typed", "says"),
    [
        ([], "Nothing is supposed"),
        ([("comes", "snet", "04:00")], "Did you mean `sent`"),
        ([("comes", "sent", "25:00")], "is not a time"),
        ([("takes", "s/long", "twice")], "Write 2x"),
        ([("takes", "s/long", "2x"), ("takes", "s/long", "3x")], "given twice"),
        ([("resumes", "s/long", "now")], "does not stand failed"),
    ],
)
def test_what_cannot_be_supposed_is_refused(sales, night, typed, says):
    with pytest.raises(Refusal, match=says):
        suppose(night, *typed)
