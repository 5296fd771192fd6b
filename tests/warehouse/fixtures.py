import os
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import pytest
import yaml

from tests.servers import fakesnow_server, postgres_server
from tests.warehouse.sites import Bench, Site
from vault_engine.sql.dialects import DIALECTS
from vault_engine.warehouse.base import Purpose

REAL_ACCOUNT = "QVAULT_TEST_SNOWFLAKE"
"""Names a YAML file that holds a Snowflake `warehouse`, to test on it instead of fakesnow."""


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def fakesnow():
    with fakesnow_server() as server:
        yield server


@pytest.fixture
def on_duckdb(project):
    return Site(project, {"type": "duckdb"})


@pytest.fixture
def on_postgres(project, postgres):
    url = postgres.new_database()
    site = Site(project, {"type": "postgres", "url": url}, {"url": url})
    yield site
    site.end_processes()
    postgres.drop_databases()


@pytest.fixture
def on_fakesnow(project, fakesnow):
    return Site(project, fakesnow.new_warehouse())


@pytest.fixture
def on_snowflake(request, project):
    if file := os.environ.get(REAL_ACCOUNT):
        with scratch_database(project, yaml.safe_load(Path(file).read_text())["warehouse"]) as site:
            yield site
    else:
        yield request.getfixturevalue("on_fakesnow")


@pytest.fixture(params=list(DIALECTS))
def site(request):
    """A project on each warehouse in turn."""
    return request.getfixturevalue(f"on_{request.param}")


@pytest.fixture
def bench(site):
    with site.open() as warehouse, warehouse.session(Purpose("test")) as session:
        yield Bench(warehouse, session)


@contextmanager
def scratch_database(project, warehouse):
    name = f"qvault_test_{uuid4().hex[:12]}"
    Site(project, warehouse).sql(f"CREATE TRANSIENT DATABASE {name}")
    try:
        site = Site(project, warehouse | {"database": name})
        site.seconds_to_start = 15
        yield site
    finally:
        Site(project, warehouse).sql(f"DROP DATABASE {name}")
