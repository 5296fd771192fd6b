"""A project folder and its vault.yaml, as one environment sees them."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from vault_engine.catalog import environments
from vault_engine.catalog.settings import ProjectSettings
from vault_engine.catalog.yaml_files import Document, KeyPath, checked, parse_yaml
from vault_engine.common.errors import BadValue, Problem, Refusal
from vault_engine.common.secrets import redact, remember, secrets_among
from vault_engine.common.text_files import decode_text
from vault_engine.sql.model import SqlContext

SETTINGS_FILE = "vault.yaml"
DEFAULT_ENVIRONMENT = environments.DEFAULT_ENVIRONMENT

VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*|\$)\}")
"""`${$}` is a dollar sign, so `${$}{NAME}` is the text `${NAME}`."""
_UNSET = re.compile(r"\uffff(\w+)\uffff")


@dataclass(frozen=True)
class Project:
    """A project's folder and its settings in one environment. Its jobs are in the catalog."""

    root: Path
    environment: str
    settings: ProjectSettings = field(repr=False)
    document: Document = field(repr=False)
    problems: tuple[Problem, ...] = ()
    """If there are any, `settings` lacks the faulty ones."""
    unset: frozenset[KeyPath] = frozenset()
    """The settings that name a variable which this machine does not have."""
    faulty: frozenset[str] = frozenset()
    """The top-level settings that have a fault inside them, or whose name is misspelt."""
    text: str = field(default="", repr=False)
    """Of vault.yaml."""

    @property
    def state_dir(self) -> Path:
        return self.root / environments.state_folder(self.environment)

    @property
    def is_private(self) -> bool:
        """An environment that vault.yaml does not declare."""
        return self.environment not in (DEFAULT_ENVIRONMENT, *self.settings.environments)

    @cached_property
    def sql_context(self) -> SqlContext:
        warehouse = self.settings.warehouse
        return SqlContext(warehouse.dialect, *warehouse.default_names(), self.settings.params)


def is_project(folder: Path) -> bool:
    return (folder / SETTINGS_FILE).is_file() or (folder / "jobs").is_dir()


def read_project(
    folder: Path | str, environment: str | None = None, text: str | None = None
) -> Project:
    """`text` stands in for that of vault.yaml."""
    root = Path(folder).resolve()
    if (root / "vault.yml").is_file() and not (root / SETTINGS_FILE).is_file():
        raise Refusal(f"{root} has vault.yml, which is not read.", f"Rename it to {SETTINGS_FILE}.")
    if not is_project(root):
        raise Refusal(
            f"{root} is not a project: it has neither {SETTINGS_FILE} nor jobs/.",
            "Point at one with -C DIR, or start one with `qvault init DIR`.",
        )
    environment = environment or DEFAULT_ENVIRONMENT
    problems: list[Problem] = []
    unset: set[KeyPath] = set()
    if text is None and (root / SETTINGS_FILE).exists():
        text = read_text(root, SETTINGS_FILE, problems)
    document = parse_yaml(text or "", SETTINGS_FILE, problems) or Document(SETTINGS_FILE)
    if not problems:
        document = _with_variables(document, _variables(root, problems))
        document = environments.for_environment(document, environment, root, problems)
        document = _mapped(_without_unset(document, problems, unset), _remember_secrets)
    else:
        environments.check_spelling(environment)
    faulty: set[str] = set()
    settings = checked(ProjectSettings, document, problems, faulty) or ProjectSettings()
    problems += _connection_problems(settings, document, problems)
    shown = tuple(replace(p, message=redact(p.message), fix=redact(p.fix)) for p in problems)
    return Project(
        root,
        environment,
        settings,
        document,
        shown,
        frozenset(unset),
        frozenset(faulty),
        text or "",
    )


def read_text(root: Path, file: str, problems: list[Problem]) -> str | None:
    try:
        with open(os.path.join(root, file), "rb") as source:
            return decode_text(source.read())
    except OSError as error:
        fix = "Check the file and its permissions."
        problems.append(Problem(file, 1, f"The file cannot be read: {error.strerror}.", fix))
    except BadValue as error:
        problems.append(Problem(file, 1, error.cause, error.fix))
    return None


def fill_variables(text: str, root: Path) -> str:
    """Fills in each `${NAME}` from the environment or .env. Raises BadValue if one is not set."""
    variables = _variables(root, []) if "${" in text else {}

    def value_of(found: re.Match[str]) -> str:
        if (value := variables.get(found[1])) is None:
            fix = "Set it in the environment or in .env."
            raise BadValue(f"The variable {found[1]} is not set.", fix)
        return value

    return VARIABLE.sub(value_of, text)


def _variables(root: Path, problems: list[Problem]) -> dict[str, str | None]:
    variables: dict[str, str | None] = {}
    if (root / ".env").is_file():
        from io import StringIO

        from dotenv import dotenv_values

        text = read_text(root, ".env", problems) or ""
        variables |= dotenv_values(stream=StringIO(text))
    remember(secrets_among(variables))
    remember(secrets_among(os.environ))
    return variables | dict(os.environ) | {"$": "$"}


def _with_variables(document: Document, variables: Mapping[str, str | None]) -> Document:
    """Fills in each `${NAME}`. An unset one is only marked: it may be another environment's."""

    def value_of(found: re.Match[str]) -> str:
        value = variables.get(found[1])
        return f"\uffff{found[1]}\uffff" if value is None else value

    return _mapped(document, lambda text, _: VARIABLE.sub(value_of, text))


def _without_unset(document: Document, problems: list[Problem], unset: set[KeyPath]) -> Document:
    """Reports the variables that `_with_variables` marked, and takes the marks out."""

    def report(text: str, path: KeyPath) -> str:
        for name in _UNSET.findall(text) if path[0] != "environments" else ():
            unset.add(path)
            fix = "Set it in the environment or in .env."
            problems.append(document.problem(path, f"The variable {name} is not set.", fix))
        return _UNSET.sub("", text)

    return _mapped(document, report)


def _mapped(document: Document, change: Callable[[str, KeyPath], str]) -> Document:
    def visit(value: Any, path: KeyPath) -> Any:
        if isinstance(value, dict):
            return {key: visit(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [visit(item, (*path, index)) for index, item in enumerate(value)]
        return change(value, path) if isinstance(value, str) else value

    return replace(document, data=visit(document.data, ()))


def _remember_secrets(text: str, path: KeyPath) -> str:
    section = path[2:3] if path[0] == "environments" else path[:1]
    remember([text] if section == ("notify",) else secrets_among({str(path[-1]): text}))
    return text


def _connection_problems(
    settings: ProjectSettings, document: Document, known: list[Problem]
) -> list[Problem]:
    lines = {problem.line for problem in known}
    found = [
        document.problem((section, name), message, fix)
        for section, part in (("warehouse", settings.warehouse), ("ledger", settings.ledger))
        for name, message, fix in part.faults()
    ]
    return [problem for problem in found if problem.line not in lines]
