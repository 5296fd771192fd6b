import gc
import os
import tempfile

import pytest

IN_MEMORY = "/dev/shm"


def _can_hold_the_tests(disk):
    return disk.f_bavail * disk.f_frsize > 4e9 and not disk.f_flag & os.ST_NOEXEC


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

# Syncing ledgers and warehouses to a disk would take a quarter of the tests' time.
if os.access(IN_MEMORY, os.W_OK) and _can_hold_the_tests(os.statvfs(IN_MEMORY)):
    os.environ.setdefault("TMPDIR", IN_MEMORY)
    tempfile.tempdir = None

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
