"""The manual's examples work as they are written."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.manual.test_reference import PAGES, page
from tests.projects import Project
from vault_engine.catalog.job_files import read_job_files
from vault_engine.catalog.settings import ProjectSettings
from vault_engine.catalog.yaml_files import checked, parse_yaml
from vault_engine.sandbox.unit_files import UnitTestSettings

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
EXAMPLES = [
    pytest.param(language, text, id=f"{path.name}-{number}")
    for path in PAGES
    for number, (language, text) in enumerate(BLOCK.findall(path.read_text()))
    if language == "yaml" or (language == "sql" and text.startswith("/* vault"))
]


def follow(name, folder):
    """Gives a page's commands, each of which must print the lines under it."""
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for language, text in BLOCK.findall(page(name)):
        if language == "sql":
            (folder / text.split()[1]).write_text(text)
            continue
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            command, *expected = step.splitlines()
            if command.startswith("cd "):
                folder /= shlex.split(command)[1]
                continue
            done = subprocess.run(
                command, shell=True, cwd=folder, env=variables, capture_output=True, text=True
            )
            assert done.returncode == any("Error" in line for line in expected), done
            assert [line for line in expected if line not in done.stdout] == [], done.stdout
    return folder


def test_the_tutorial_prints_what_it_says(tmp_path):
    follow("tutorial", tmp_path)


def test_correcting_a_past_date_ends_as_a_fresh_run_would(tmp_path, demo):
    corrected = Project(follow("correcting", tmp_path))
    for folder in ("landing", "jobs"):
        shutil.copytree(corrected.root / folder, demo.root / folder, dirs_exist_ok=True)
    demo.cli("run", expect=0)
    names = "SELECT schema_name || '.' || table_name FROM duckdb_tables()"
    tables = demo.column(f"{names} WHERE schema_name <> 'qvault'")
    assert "dim.plane" in tables
    for query in (f"FROM {table} ORDER BY ALL" for table in tables):
        assert corrected.sql(query) == demo.sql(query), query


def test_the_python_example_runs(demo, monkeypatch, capsys):
    monkeypatch.chdir(demo.root)
    [(_, code)] = BLOCK.findall(page("commands"))
    exec(code, {})
    assert re.search(r"fact/flights +1785", capsys.readouterr().out)


@pytest.mark.parametrize(("language", "text"), EXAMPLES)
def test_settings_in_examples_are_valid(project, language, text):
    problems, text = [], re.sub(r"\$\{\w+\}", "scheme://value", text)
    if language == "sql" or re.search(r"^(load|command|extract|python):", text, re.MULTILINE):
        project.write(f"jobs/example.{language}", text)
        project.write("scripts/score.py", "def score(job): ...")
        assert list(read_job_files(project.root, problems)), problems
    elif text.startswith("# tests/"):
        checked(UnitTestSettings, parse_yaml(text, "example", problems), problems)
    elif not re.match(r"# (dagster|defs|workspace|values)\.yaml", text):
        checked(ProjectSettings, parse_yaml(text, "example", problems), problems)
    else:
        assert parse_yaml(text, "example", problems)
    assert problems == []
