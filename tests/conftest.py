import gc
import os

import pytest

# Before anything can connect, here and in every child process.
os.environ |= {
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
    "NO_GCE_CHECK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
}
for name in ("QVAULT_PROJECT", "QVAULT_ENV", "DAGSTER_HOME", "OPENLINEAGE_URL"):
    os.environ.pop(name, None)

pytest.register_assert_rewrite("tests.projects", "tests.planner.bad_week", "tests.demo.figures")

from tests.projects import Project  # noqa: E402
from vault_engine.app.templates import write_template  # noqa: E402

pytest_plugins = ["tests.warehouse.fixtures"]


def pytest_collection_finish():
    # All that is imported lives to the end, and walking it again and again takes minutes.
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)


@pytest.fixture
def project(tmp_path):
    """An empty project folder."""
    return Project(tmp_path / "project")


@pytest.fixture
def demo(tmp_path):
    """The flights demo, not yet run."""
    write_template("flights", tmp_path / "demo")
    return Project(tmp_path / "demo")
