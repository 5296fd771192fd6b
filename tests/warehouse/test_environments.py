import sys

import pytest

from vault_engine.catalog.project import read_project
from vault_engine.common.secrets import redact, remember

POSTGRES = {"type": "postgres", "url": "postgresql://etl@127.0.0.1:1/sales"}


def test_each_duckdb_environment_has_its_own_file_and_state(project):
    project.configure(
        warehouse={"path": "data/sales.duckdb"},
        params={"n": 1},
        environments={"qa": {"params": {"n": 2}}, "typed": {"warehouse": {"type": "duckdb"}}},
    )
    project.job("job", "CREATE TABLE sales.s.t AS SELECT {{ params.n }} AS n")
    for name, n in (("default", 1), ("qa", 2), ("typed", 1), ("my-sandbox", 1)):
        assert project.json("--env", name, "log") == []
        project.cli("--env", name, "run", expect=0)
        file = "data" if name == "default" else f".qvault/env/{name}"
        attach = f"ATTACH '{project.root / file}/sales.duckdb'"
        assert project.column(f"{attach}; FROM sales.s.t") == [n]


def test_a_private_environment_inherits_neither_ledger_nor_notifications(project):
    project.configure(ledger={"url": "${ABSENT}"}, notify=["${ALSO_ABSENT}"])
    private = read_project(project.root, "mine")
    assert private.is_private and not private.problems
    assert private.settings.ledger.url is None and not private.settings.notify


def test_an_override_without_a_type_changes_only_what_it_names(project):
    snowflake = {"type": "snowflake", "account": "acme", "database": "dev", "role": "etl"}
    others = {"prod": {"warehouse": {"database": "prod"}}, "pg": {"warehouse": POSTGRES}}
    project.configure(warehouse=snowflake, environments=others)
    prod, pg = (read_project(project.root, name) for name in others)
    assert (prod.settings.warehouse.role, prod.sql_context.database) == ("etl", "prod")
    assert pg.settings.warehouse.role is None and not pg.problems


@pytest.mark.parametrize(
    ("settings", "name", "complaint"),
    [
        ({"warehouse": POSTGRES, "environments": {"prod": {}}}, "prdo", "Did you mean `prod`?"),
        ({"warehouse": POSTGRES, "environments": {"qa": {}}}, "qa", "no warehouse of its own"),
        ({"environments": {"prod": {}}}, "Prod", "Did you mean `prod`?"),
        ({}, "../up", "cannot name an environment"),
        (
            {"environments": {"qa": {"warehouse": {"path": "./warehouse.duckdb"}}}},
            "qa",
            "one DuckDB",
        ),
        ({"environments": {"qa": {"warehouse": "text"}}}, "qa", "`warehouse` has a value"),
        ({"environments": {"qa": {"ledger": {"url": "${ABSENT}"}}}}, "qa", "ABSENT is not set"),
        ({"warehouse": {"url": POSTGRES["url"]}}, "default", "set `type` to postgres"),
        ({"warehouse": {"type": "snowflake", "account": "a"}}, "default", "needs `database`"),
        ({"warehouse": POSTGRES | {"url": "postgresql://u:a@b@h/d"}}, "default", "percent-encoded"),
        ({"warehouse": {"path": ":memory:"}}, "default", "must outlast"),
        ({"ledger": {"url": "mysql://h/d"}}, "default", "neither a PostgreSQL URL"),
    ],
)
def test_refusals(project, settings, name, complaint):
    project.configure(**settings)
    project.job("job", "CREATE TABLE t AS SELECT 1")
    assert complaint in project.cli("--env", name, "run", expect=2).text


def test_a_faulty_ledger_setting_never_falls_back_on_the_default(project):
    project.configure(ledger={"uri": "postgresql://127.0.0.1:1/db"})
    assert "is not a setting" in project.cli("reset", "--yes", expect=2).text
    assert not (project.root / ".qvault" / "ledger.sqlite").exists()


def test_two_environments_share_a_database_only_on_purpose(on_postgres):
    site, shared = on_postgres, dict(on_postgres.settings)
    site.write("setup/1.sql", "CREATE TABLE {{ params.schema | identifier }}.t (n INT)")
    site.job("job", "INSERT INTO {{ params.schema | identifier }}.t VALUES (1)")
    qa = shared | {"params": {"schema": "qa"}}
    site.configure(params={"schema": "live"}, environments={"qa": qa})
    site.cli("run", expect=0)
    assert "belongs to the environment `default`" in site.cli("--env", "qa", "run", expect=2).err
    site.configure(environments={"qa": qa | {"warehouse": {"control_schema": "qvault_qa"}}})
    site.cli("--env", "qa", "run", expect=0)
    assert site.column("SELECT n FROM live.t UNION ALL SELECT n FROM qa.t") == [1, 1]
    assert len(site.log()) == len(site.json("--env", "qa", "log")) == 1


def test_a_secret_reaches_no_message_log_or_state_file(project):
    secret = "it's-a-long-secret-Zq81xW-that-is-cut-short-in-excerpts"
    project.write(".env", f'FEED_TOKEN="{secret}"')
    project.configure(params={"token": "${FEED_TOKEN}"})
    project.job("cast", "CREATE TABLE a AS SELECT {{ params.token }}::INT")
    project.job(
        "long", "CREATE TABLE b AS SELECT absent, 'some padding, and more', {{ params.token }}"
    )
    tell = "import os; print(os.environ['QVAULT_PARAM_TOKEN']); exit(1)"
    project.yaml_job("tell", command=[sys.executable, "-c", tell], target="c")
    shown = [project.cli(*words).text for words in (["run"], ["log", "--json"], ["why", "cast"])]
    assert all("***" in text and "long-secret" not in text for text in shown)
    files = (file for file in project.root.rglob("*") if file.is_file() and file.name != ".env")
    assert [file.name for file in files if b"long-secret" in file.read_bytes()] == []
    assert "long-secret" not in repr(read_project(project.root))


def test_a_problem_does_not_quote_a_secret(project, monkeypatch):
    monkeypatch.setenv("SOME_PASSWORD", "misplaced-Hx72")
    project.configure(order_scope="${SOME_PASSWORD}")
    assert "hx72" not in project.cli("validate", expect=2).text.lower()


def test_redaction_covers_encoded_and_shortened_forms():
    remember(["p@ss/word-0123456789"])
    for text in ("p%40ss%2Fword-0123456789", "p@ss/word-01...", "...ord-0123456789"):
        assert redact(text).strip(".") == "***"


def test_a_machine_without_the_shared_ledger_does_not_run_everything_again(on_postgres):
    site = on_postgres
    site.write("setup/1.sql", "CREATE TABLE t (n INT)")
    site.job("job", "INSERT INTO t VALUES (1)")
    site.cli("run", expect=0)
    site.configure(ledger={})
    assert site.json("status")[0]["jobs"] == {"job": "SUCCESS"}
    assert site.column("SELECT n FROM t") == [1]
    site.cli("reset", "--yes", expect=0)
    site.cli("run", expect=0)
    assert site.column("SELECT n FROM t") == [1, 1]
