"""Month ends, near-miss environments and accents, as a user meets them."""

from datetime import date
from unicodedata import normalize

import pytest

from vault_engine.catalog.calendars import Calendar
from vault_engine.catalog.project import read_project
from vault_engine.common.errors import Refusal

LOG_DATE = "insert into t values ({{ business_date }}, {{ previous_business_date }})"
MONTHLY = "{every: month, start: 2023-12-01, end: 2024-%s-01, holidays: US}"


def dated(project, calendar):
    project.write("vault.yaml", f"batches: {{b: {{calendar: {calendar}}}}}")
    project.write("setup/1.sql", "create table t (d date, previous date)")


def test_a_month_end_job_runs_on_the_last_working_day(project):
    dated(project, "{start: 2024-03-28, end: 2024-04-02, weekdays: [mon, tue, wed, thu, fri]}")
    project.write("jobs/j.sql", f"/* vault\ndays: [last]\n*/\n{LOG_DATE}")
    project.cli("run", expect=0)
    assert project.column("select d from t") == [date(2024, 3, 29)]


def test_a_month_that_begins_on_a_holiday_has_its_run(project):
    dated(project, MONTHLY % "02")
    project.write("jobs/j.sql", LOG_DATE)
    project.cli("run", "--to", "2024-01-01", expect=0)
    assert project.column("select month(d) from t") == [12]
    project.cli("run", "--date", "2024-01-02", expect=0)
    project.cli("run", expect=0)
    assert project.column("select d::text from t") == ["2023-12-01", "2024-01-02", "2024-02-01"]


def test_a_month_that_an_earlier_release_ran_with_the_next_is_not_run_again(project, monkeypatch):
    dated(project, MONTHLY % "02")
    project.write("jobs/j.sql", "delete from t where d = {{ business_date }};" + LOG_DATE)
    with monkeypatch.context() as patch:
        patch.setattr(Calendar, "_has_long_steps_and_days_off", lambda _: False)
        project.cli("run", expect=0)
    dated(project, MONTHLY % "03")
    assert "part of 2024-02-01" in project.cli("run", "--date", "2024-01-02", expect=2).text
    project.cli("batch", "init", "b", "--from", "2023-12-01")
    project.cli("run", "--rerun", "--from", "2023-12-01", expect=0)
    assert project.sql("select month(d), month(previous) from t order by d") == [
        (12, 11),
        (2, 12),
        (3, 2),
    ]


@pytest.fixture
def declared(project):
    project.write("vault.yaml", "environments: {prod: {}, staging: {}, qa: {}, dev: {}}")
    return project.root


@pytest.mark.parametrize(
    "name", ["prdo", "prd", "prof", "prod2", "production", "stage", "stg", "aq", "qs", "defualt"]
)
def test_a_name_like_a_declared_environment_is_refused(declared, name):
    with pytest.raises(Refusal, match="Did you mean"):
        read_project(declared, name)


@pytest.mark.parametrize("name", ["try-it", "anna", "dev-anna", "pr-12", "test", "demo", "ci"])
def test_any_other_name_is_one(declared, name):
    assert read_project(declared, name).is_private


@pytest.mark.parametrize(("on_disk", "typed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_an_accent_is_the_same_in_either_form(project, on_disk, typed):
    folder, name = normalize(on_disk, "café"), normalize(typed, "café")
    settings = f"groups: {{{name}: {{retries: 2}}}}\nbatches: {{a: {{groups: {name}}}, b: {{}}}}"
    project.write("vault.yaml", settings)
    project.write(f"jobs/{folder}/a.yaml", f"load: {name}.csv\ntarget: t")
    project.write(f"jobs/{name}/b.sql", "create table u as from t")
    project.write(f"{folder}.csv", "n\n1\n")
    project.cli("run", f"{name}/a", expect=0)
    project.cli("run", "--group", folder, expect=0)
    assert project.column("from u") == [1]
    with project.vault() as vault:
        jobs = vault.catalog.jobs
        assert {(job.group, job.settings.retries) for job in jobs.values()} == {("café", 2)}
        assert f"{folder}/a" in jobs
