"""The manual names every setting, command, option, route and public name, and its links work."""

import importlib
import re
from pathlib import Path

import pytest
import typer.main

from vault_console.cli.main import app_of
from vault_engine.catalog.job_settings import CommandSettings
from vault_engine.catalog.load_settings import LoadSettings
from vault_engine.catalog.producer_settings import ExtractSettings, PythonSettings
from vault_engine.catalog.settings import ProjectSettings
from vault_engine.catalog.yaml_files import models_in

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def settings_models(*models):
    for model in models:
        yield model
        for field in model.model_fields.values():
            yield from settings_models(*models_in(field.annotation))


def commands(command, words=()):
    if not hasattr(command, "commands"):
        yield " ".join(words), command
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, (*words, name))


@pytest.mark.parametrize(
    "model",
    dict.fromkeys(
        settings_models(
            ProjectSettings, LoadSettings, CommandSettings, ExtractSettings, PythonSettings
        )
    ),
    ids=lambda model: model.__name__,
)
def test_every_setting_of_a_kind_is_on_one_page(model):
    names = {field.alias or name for name, field in model.model_fields.items()}

    def missing_from(text):
        return {name for name in names if not re.search(rf"[`.{{ ]{name}[`:]", text)}

    assert min((missing_from(path.read_text()) for path in PAGES), key=len) == set()


@pytest.mark.parametrize(
    ("name", "command"), dict(commands(typer.main.get_command(app_of()))).items()
)
def test_every_command_is_listed_with_its_options(name, command):
    text = page("commands")
    rows = re.findall(rf"^\|[^|]*`{name}[ `].*", text, re.MULTILINE)
    listed = text.partition("## Looking")[0] if name == "run" else " ".join(rows)
    assert listed
    options = [each for parameter in command.params for each in parameter.opts if each[0] == "-"]
    assert [option for option in options if not re.search(rf"`{option}[ `]", listed)] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_commands_and_options_that_a_page_shows_exist(path):
    root = typer.main.get_command(app_of())
    shown = r"(?:^\s*|[`/]|\$ )qvault +(?:(?:-C|--env) [^\s`]+ )*([a-z][^`#>|\n]*)"
    for line in re.findall(shown, path.read_text(), re.MULTILINE):
        command, words = root, line.split()
        while words and hasattr(command, "commands"):
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        options = {each for parameter in command.params for each in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= options | {"--help"}, line


def test_every_route_is_listed(project):
    from vault_console.api.app import create_app

    def shape(path):
        return re.sub(r"\{[^}]*\}", "{}", path)

    listed = {shape(path) for path in re.findall(r"/[\w/{}.-]+", page("http"))}
    paths = create_app(project.root).openapi()["paths"]
    assert len(paths) > 15
    assert [path for path in paths if shape(path) not in listed] == []


def test_the_public_names_are_those_on_their_page():
    public = {
        f"{module}.{name}"
        for module in (
            "vault_engine",
            "vault_assets",
            "vault_console",
            "vault_console.client",
            "vault_sensors",
            "vault_resources",
        )
        for name in importlib.import_module(module).__all__
    }
    listed = set(re.findall(r"`(vault_\w+\.[\w.]+)`", page("commands")))
    assert listed == public | {"vault_assets.definitions"}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", path.read_text()):
        file, _, anchor = target.partition("#")
        linked = path.parent / file if file else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [path.name for path in PAGES[1:] if f"docs/{path.name}" not in readme] == []
