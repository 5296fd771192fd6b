"""The manual's examples work as they are written."""

import re
import shlex
import shutil
import subprocess

import pytest

from tests.manual.test_reference import PAGES, page
from tests.projects import Project
from vault_engine.app.templates import write_template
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


@pytest.fixture(scope="module")
def caught_up(tmp_path_factory):
    """What `qvault demo` leaves, without the record in Dagster that dagster_side tests."""
    folder = tmp_path_factory.mktemp("manual") / "demo"
    write_template("flights", folder)
    Project(folder).cli("run", expect=0)
    return folder


def follow(name, caught_up, folder):
    """Gives a page's commands, each of which must print the lines under it."""
    for language, text in BLOCK.findall(page(name)):
        if language == "sql":
            (folder / text.split()[1]).write_text(text)
            continue
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            command, *expected = step.splitlines()
            match shlex.split(command):
                case ["qvault", "demo", place]:
                    shutil.copytree(caught_up, folder / place)
                case ["cd", place]:
                    folder /= place
                case ["qvault", *arguments]:
                    status = int(any("Error" in line for line in expected))
                    printed = Project(folder).cli(*arguments, expect=status).out
                    assert [line for line in expected if line not in printed] == [], printed
                case _:
                    subprocess.run(command, shell=True, cwd=folder, check=True)
    return folder


def test_the_tutorial_prints_what_it_says(caught_up, tmp_path):
    follow("tutorial", caught_up, tmp_path)


def test_correcting_a_past_date_ends_as_a_fresh_run_would(caught_up, tmp_path, demo):
    corrected = Project(follow("correcting", caught_up, tmp_path))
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
