"""What the catalog makes of sound definitions."""

from vault_engine.catalog.build import build_catalog
from vault_engine.catalog.project import read_project
from vault_engine.catalog.yaml_files import parse_yaml


def plan(project):
    return {job["name"]: job for job in project.json("plan")["jobs"]}


def test_names_that_differ_in_case_are_one_table_with_one_edge(project):
    project.job("writes", "create or replace table Staging.Customer as select 1 as id")
    project.job("reads", "create or replace table t as from STAGING.CUSTOMER")
    jobs = plan(project)
    assert jobs["writes"]["targets"] == jobs["reads"]["sources"] == ["staging.customer"]
    assert (jobs["writes"]["generation"], jobs["reads"]["generation"]) == (1, 2)
    project.cli("run", expect=0)


def test_declarations_add_to_and_override_what_is_inferred(project):
    sources = {"extra.s": "required", "audit.loads": "ignore", "raw.b": "optional"}
    sql = "insert into t select 1 from raw.a, raw.b, audit.loads; insert into audit.runs values (1)"
    project.job("a", sql, sources=sources, target="t")
    job = plan(project)["a"]
    assert (job["sources"], job["targets"]) == (["extra.s", "raw.a", "raw.b"], ["main.t"])
    assert "raw.a, read by a" in project.cli("validate", expect=0).out


def test_a_declared_target_does_not_hide_a_table_that_another_job_reads(project):
    project.job("a", "insert into t values (1); insert into side values (1)", target="t")
    project.job("b", "insert into u from side")
    assert plan(project)["b"]["generation"] == 2


def test_reading_a_view_or_a_macro_depends_on_its_tables(project):
    project.write(
        "setup/1.sql",
        "create view inner_v as from base; create view v as from inner_v;"
        "create macro rate() as (select max(r) from fx)",
    )
    project.job("reader", "create or replace table t as select rate() from v")
    assert plan(project)["reader"]["sources"] == ["main.base", "main.fx"]


def test_plan_shows_an_unresolved_job_that_validate_refuses(project):
    project.job("a", "insert into t values (1); call mystery()")
    assert plan(project)["a"]["unresolved"] == [2]
    project.cli("validate", expect=2)


def test_settings_come_from_defaults_then_the_group_then_the_job(project):
    project.configure(
        defaults={"retries": 1, "priority": 1, "timeout": "1h"},
        groups={"g": {"retries": 2, "priority": 2}},
    )
    project.job("g/a", "select 1", priority=3)
    with project.vault() as vault:
        settings = vault.catalog.jobs["g/a"].settings
    assert (settings.timeout, settings.retries, settings.priority) == (3600, 2, 3)


def test_yaml_keeps_words_times_and_leading_zeros_as_text():
    document = parse_yaml("a: [NO, on, 06:00, 007, 1.10, 2013-01-01, 5, true]", "x", [])
    assert document.data["a"] == ["NO", "on", "06:00", "007", "1.10", "2013-01-01", 5, True]


def test_files_saved_on_windows_mean_the_same(project):
    text = "/* vault\r\ndescription: café\r\n*/\r\ncreate table t as select 'café' as v;\r\n"
    for encoding in ("utf-8-sig", "utf-16", "cp1252"):
        (project.root / "jobs" / f"{encoding}.SQL").write_bytes(
            text.replace(" t ", f' "{encoding}" ').encode(encoding)
        )
    project.cli("run", expect=0)
    assert project.column('from "utf-8-sig" union from "utf-16" union from cp1252') == ["café"]


def test_variables_come_from_the_environment_before_dot_env(project, monkeypatch):
    project.write(".env", "QV_ONE=file\nQV_TWO=file")
    monkeypatch.setenv("QV_TWO", "it's; --")
    project.configure(params={"a": "${QV_ONE}", "b": "${QV_TWO}"})
    project.job("a", "create table t as select {{ params.a }}, {{ params.b }}")
    project.cli("run", expect=0)
    assert project.sql("from t") == [("file", "it's; --")]


def test_an_earlier_reading_changes_nothing_in_the_next(project):
    by_region = "delete from t where r = {{ context.r }}; insert into t select {{ context.r }}"
    project.job("a", by_region)
    project.job("b", "create or replace table u as select 1 as n")
    project.job("c", "insert into v select 1")
    project.daily(1, {"context": {"r": ["x"]}})
    earlier = build_catalog(read_project(project.root))
    project.job("b", "insert into u select 1")
    project.job("c", "insert into v select 1", repeatable=True)
    for context in ({"r": ["x", "y"]}, {"r": ["x"], "s": ["y"]}):
        project.daily(1, {"context": context})
        both = (build_catalog(read_project(project.root), earlier=e) for e in (earlier, None))
        quick, fresh = ({job.name: job.traits for job in each.jobs.values()} for each in both)
        assert quick == fresh != {job.name: job.traits for job in earlier.jobs.values()}


def test_a_target_that_is_declared_later_is_not_taken_from_an_earlier_reading(project):
    two_tables = "insert into t select 1; insert into u select 1"
    project.daily(1)
    project.job("a", two_tables, by_date=True, target=["t"])
    project.job("b", "create or replace table v as from u")
    earlier = build_catalog(read_project(project.root))
    project.job("a", two_tables, by_date=True, target=["t", "u"])
    later = build_catalog(read_project(project.root), earlier=earlier)
    assert set(later.jobs["a"].traits.dates) == {"main.t", "main.u"}
