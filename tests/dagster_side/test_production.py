import subprocess
import sys
import warnings

import dagster as dg
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.dagster_side.deployment import chain, failure, key
from tests.projects import wait_until
from tests.servers import PASSWORD_USER, fakesnow_server, postgres_rows, postgres_server
from vault_assets.recording import open_instance
from vault_engine.catalog.project import read_project

SECRET = "open-sesame-4711"


@pytest.fixture(scope="module")
def snowflake():
    # It and Snowpark use deprecated parts of Pydantic and OpenTelemetry as they are imported.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        import dagster_snowflake  # noqa: F401
    with fakesnow_server() as server:
        yield server


def assert_nowhere_in(folder, secret):
    files = [file for file in folder.rglob("*") if file.is_file()]
    assert files
    assert [file.name for file in files if secret.encode() in file.read_bytes()] == []


def new_private_key():
    return rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


@pytest.mark.parametrize("sign_in", ["password", "private_key"])
def test_snowflake_is_reached_through_dagsters_resource(project, deploy, snowflake, sign_in):
    settings = snowflake.new_warehouse()
    del settings["password"]
    secret = SECRET if sign_in == "password" else new_private_key().decode()
    project.configure(warehouse=settings | {sign_in: secret})
    project.job("a", "CREATE OR REPLACE TABLE s.a (n INT); INSERT INTO s.a VALUES (1), (2)")
    deployment = deploy(project)
    assert deployment.materialize().success
    assert deployment.materializations("s.a")[0].metadata["rows_inserted"].value == 2
    assert "DagsterLabs_Dagster" in str(snowflake.sent())
    assert set(deployment.definitions.resources) == {"qvault_engine"}
    assert_nowhere_in(project.root / ".qvault" / "dagster", max(secret.splitlines(), key=len))


def test_a_snowflake_resource_of_ones_own_signs_in(project, deploy, snowflake, monkeypatch):
    from dagster_snowflake import SnowflakeResource

    settings = snowflake.new_warehouse()
    project.configure(warehouse=settings)
    project.job("a", "CREATE OR REPLACE TABLE s.a AS SELECT 1 AS n")
    monkeypatch.setenv("SNOW", SECRET)
    resource = SnowflakeResource(
        account="fake",
        user="from_the_resource",
        password=dg.EnvVar("SNOW"),
        database=settings["database"],
        additional_snowflake_connection_args=settings["options"],
    )
    assert deploy(project, warehouse=resource).materialize().success
    assert "from_the_resource" in str(snowflake.sent())
    assert_nowhere_in(project.root / ".qvault" / "dagster", SECRET)


def test_a_secret_in_an_error_or_in_sql_never_reaches_dagster(project, deploy):
    project.write(".env", f"API_TOKEN={SECRET}\n")
    project.configure(params={"token": "${API_TOKEN}"})
    project.job("a", f"CREATE TABLE s.a AS SELECT error({{{{ params.token }}}} || '{SECRET}') AS n")
    deployment = deploy(project)
    assert "***" in failure(deployment.materialize())
    assert SECRET not in deployment.tick() + deployment.graph.get(key("s.a")).description
    assert_nowhere_in(project.root / ".qvault" / "dagster", SECRET)


def test_dagsters_storage_goes_beside_a_ledger_on_postgres(project):
    pytest.importorskip("dagster_postgres")
    with postgres_server() as server:
        url = server.new_database()
        postgres_rows(url, f"CREATE ROLE {PASSWORD_USER} SUPERUSER LOGIN PASSWORD '{SECRET}%'")
        ledger = {"url": url.replace("postgres@", f"{PASSWORD_USER}@"), "password": f"{SECRET}%"}
        chain(project)
        other = {"ledger": ledger, "warehouse": {"path": "other.duckdb"}}
        project.daily(ledger=ledger, environments={"other": other})
        project.cli("run", "--dagster", expect=0)
        assert postgres_rows(url, "SELECT status FROM qvault_ledger_dagster.runs") == [("SUCCESS",)]
        with open_instance(read_project(project.root, "other")) as instance:
            assert instance.get_runs_count() == 0
    assert_nowhere_in(project.root / ".qvault", SECRET)


def test_dagster_home_is_used_for_its_own_environment_only(project, tmp_path, monkeypatch):
    chain(project, 1)
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path / "home"))
    assert "DAGSTER_HOME" in project.cli("run", "--dagster", expect=2).err
    (tmp_path / "home").mkdir()
    project.cli("run", "--dagster", expect=0)
    project.cli("--env", "sandbox", "run", "--dagster", expect=0)
    with dg.DagsterInstance.get() as instance:
        assert instance.get_runs_count() == 1


def test_a_job_table_loads_while_locked_and_its_new_rows_are_noticed(project, deploy):
    project.configure(vault={"table": "etl.query_vault", "refresh": "1s"})
    row = "('g', 's.{0}', 1, 'CREATE OR REPLACE TABLE s.{0} AS SELECT 1 AS n')"
    project.sql(
        f"CREATE SCHEMA etl; CREATE TABLE etl.query_vault AS FROM (VALUES {row.format('a')})"
        " AS t(Job_Group, Destination, Run_Order, Query_Text)"
    )
    project.cli("run", expect=0)
    hold = (
        "import duckdb, sys; held = duckdb.connect('warehouse.duckdb'); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold], cwd=project.root, **pipes) as holder:
        holder.stdout.readline()
        deployment = deploy(project)
        assert deployment.graph.materializable_asset_keys == {key("s.a")}
        assert "as it stands" in deployment.tick("definitions")
        holder.communicate(b"\n")
    project.sql(f"INSERT INTO etl.query_vault VALUES {row.format('b')}")
    wait_until(lambda: "has changed" in deployment.tick("definitions"))
    assert key("s.b") in deploy(project).graph.materializable_asset_keys
