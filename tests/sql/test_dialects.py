"""A warehouse is named only by its dialect and in its own folder."""

import ast
import re
from pathlib import Path

import pytest

from vault_engine.sql.dialects import DIALECTS

ROOT = Path(__file__).parents[2]
PACKAGES = ("vault_engine", "vault_console", "vault_assets", "sensors", "resources")
NOT_WAREHOUSES = re.compile(
    r'MissingExtra\(|startswith\("postgres"\)|"postgres_url"|driver_connection'
)
"""The extra called `postgres`, the ledger's own URL, Dagster's storage, an extract's source."""
NAMESAKES = ("vault_engine/catalog/hub_rules.py", "vault_engine/loads/extracts/origins.py")
"""They name programs, and the databases that extracts read: neither is a warehouse."""


def mentions(source, name):
    """The lines that hold the dialect's name as a string, or import its dialect or adapter."""
    lines = source.splitlines()
    own = re.compile(rf"vault_engine\.(sql\.dialects|warehouse)\.{name}\b")
    found = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Constant(value) if value == name:
                found.add(node.lineno)
            case ast.ImportFrom(module, names):
                if any(own.match(f"{module}.{alias.name}") for alias in names):
                    found.add(node.lineno)
            case ast.Import(names) if any(own.match(alias.name) for alias in names):
                found.add(node.lineno)
    return sorted(line for line in found if not NOT_WAREHOUSES.search(lines[line - 1]))


@pytest.mark.parametrize("name", DIALECTS)
def test_no_other_code_names_the_dialect(name):
    allowed = ("vault_engine/sql/dialects/", f"vault_engine/warehouse/{name}/", *NAMESAKES)
    hint = re.compile(rf"""["']{name}["']|(dialects|warehouse)(\.| import .*){name}""")
    named = [
        f"{file}:{line}"
        for package in PACKAGES
        for path in (ROOT / package).rglob("*.py")
        if not (file := path.relative_to(ROOT).as_posix()).startswith(allowed)
        and hint.search(source := path.read_text())
        for line in mentions(source, name)
    ]
    assert named == []


@pytest.mark.parametrize(
    "source",
    [
        "fast = settings.type in ('duckdb', 'other')",
        "from vault_engine.sql.dialects.duckdb import DUCKDB",
        "from vault_engine.sql.dialects import duckdb",
        "import vault_engine.warehouse.duckdb.adapter",
    ],
)
def test_each_way_of_naming_one_is_seen(source):
    assert mentions(source, "duckdb") == [1]
