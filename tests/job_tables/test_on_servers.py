from contextlib import closing

import pytest

from tests.job_tables.rows import TABLE, jobs
from tests.servers import postgres_server
from vault_engine.catalog.project import read_project
from vault_engine.warehouse.base import Purpose
from vault_engine.warehouse.opening import open_warehouse


@pytest.fixture(params=["postgres", "snowflake"])
def warehouse(request):
    if request.param == "postgres":
        yield {"type": "postgres", "url": request.getfixturevalue("postgres").new_database()}
    else:
        yield request.getfixturevalue("fakesnow").new_warehouse()


def query(project, sql):
    with (
        closing(open_warehouse(read_project(project.root), print)) as warehouse,
        warehouse.session(Purpose("test")) as session,
    ):
        return session.query(sql)


def test_export_run_and_mend(project, warehouse):
    project.configure(warehouse=warehouse, vault={"table": TABLE})
    sql = "-- 100% \\ 'sure'\nDROP TABLE IF EXISTS s.a;\nCREATE TABLE s.a AS SELECT oops AS n"
    project.job("o'brien/a", sql)
    project.cli("export", expect=0)
    (project.root / "jobs/o'brien/a.sql").unlink()
    status = f"SELECT DISTINCT job_status FROM {TABLE}"

    project.cli("run", expect=1)
    assert query(project, status) == [("Failed",)]
    query(project, f"UPDATE {TABLE} SET query_text = replace(query_text, 'oops', '4')")
    assert "its SQL has changed" in project.cli("run", expect=0).text
    assert (query(project, status), query(project, "SELECT n FROM s.a")) == ([("Success",)], [(4,)])
    project.cli("import", expect=0)
    assert "-- 100% \\ 'sure'\n" in (project.root / "jobs/o'brien/a.sql").read_text()


def test_an_unreachable_server_leaves_the_snapshot_in_use(project):
    with postgres_server() as server:
        url = server.new_database()
        project.configure(warehouse={"type": "postgres", "url": url}, vault={"table": TABLE})
        project.job("g/a", "CREATE TABLE s.a AS SELECT 1")
        project.cli("export", expect=0)
    (project.root / "jobs/g/a.sql").unlink()
    assert "Using the snapshot" in project.cli("validate", expect=0).err
    assert list(jobs(project)) == ["g/s.a"]
    project.cli("run", expect=2)
