"""Lists the names that users' programs may depend on.

`python -m tests.surface.names` adds today's to released.txt. No line may ever leave that file.
"""

import importlib
import inspect
import tempfile
from pathlib import Path

import typer.main

from tests.manual.test_reference import commands
from tests.projects import Project
from vault_console.api.app import create_app
from vault_console.cli.main import app_of
from vault_engine.catalog.job_settings import CommandSettings
from vault_engine.catalog.load_settings import LoadSettings
from vault_engine.catalog.settings import ProjectSettings
from vault_engine.catalog.yaml_files import models_in

RELEASED = Path(__file__).with_name("released.txt")
PUBLIC_MODULES = ("vault_engine", "vault_assets", "vault_console.client")
JSON_COMMANDS = (
    "validate",
    "plan",
    "ready",
    "run --dry-run",
    "run",
    "why n/add",
    "status --all",
    "log",
    "forecast",
    "flag list",
    "event send ping",
    "event list",
    "client add someone",
    "client list",
)


def command_names():
    root = typer.main.get_command(app_of())
    for name, command in [("", root), *commands(root)]:
        yield f"command {name}".rstrip()
        for parameter in command.params:
            yield from (f"option {name} {each}" for each in parameter.opts if each[0] == "-")


def setting_names(prefix, model):
    for name, field in model.model_fields.items():
        path = f"{prefix}{field.alias or name}"
        yield f"setting {path}"
        for inner in models_in(field.annotation):
            yield from setting_names(f"{path}.", inner)


def route_names(folder):
    def walk(routes, prefix=""):
        for route in routes:
            path = prefix + getattr(route, "path", "")
            yield from walk(getattr(route, "routes", ()), path)
            yield from (f"route {verb} {path}" for verb in getattr(route, "methods", None) or ())

    return walk(create_app(folder).routes)


def python_names():
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield f"python {path}"
            if inspect.isclass(value):
                members = inspect.getmembers(value, inspect.isfunction)
                for member, function in members:
                    if member == "__init__" or not member.startswith("_"):
                        yield from _arguments(f"{path}.{member}", function)
            else:
                yield from _arguments(path, value)


def _arguments(path, function):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        place = position if each.kind is each.POSITIONAL_OR_KEYWORD else "keyword"
        yield f"python {path}({each.name}) {place}"


def json_names(project):
    kpi = {"jobs": ["n/add"], "max_duration": "1h"}
    project.daily(2, {"groups": ["n"]}, events={"ping": {"groups": ["e"]}}, kpis={"night": kpi})
    project.job("n/add", "create or replace table t as select 1 as n", flags=["go"])
    project.job("e/pong", "select 1")
    project.cli("flag", "set", "go", "--date", "2013-01-01", expect=0)
    for command in JSON_COMMANDS:
        yield from (f"json {command}: {path}" for path in _paths(project.json(*command.split())))


def _paths(value, prefix=""):
    if isinstance(value, list):
        for item in value:
            yield from _paths(item, prefix)
    for key, item in value.items() if isinstance(value, dict) else ():
        yield f"{prefix}{key}"
        yield from _paths(item, f"{prefix}{key}.")


def all_names(project):
    names = {*command_names(), *python_names(), *json_names(project), *route_names(project.root)}
    names.update(setting_names("", ProjectSettings))
    names.update(setting_names("load.", LoadSettings), setting_names("command.", CommandSettings))
    return names


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        found = all_names(Project(Path(folder)))
    known = RELEASED.read_text().splitlines() if RELEASED.exists() else ()
    RELEASED.write_text("".join(f"{name}\n" for name in sorted({*known, *found})))
