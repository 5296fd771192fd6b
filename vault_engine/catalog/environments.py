"""What vault.yaml comes to in one environment."""

import re
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from pathlib import Path, PurePath
from typing import Any

from vault_engine.catalog.warehouse_settings import dialect_name
from vault_engine.catalog.yaml_files import Document
from vault_engine.common.errors import Problem, Refusal, nearest, suggest
from vault_engine.sql.dialects import DEFAULT_DIALECT, DIALECTS, Dialect

DEFAULT_ENVIRONMENT = "default"

_ALIKE = 0.7
_NEVER_INHERITED = ("ledger", "notify", "broker")


def state_folder(environment: str) -> str:
    """Relative to the project."""
    return ".qvault" if environment == DEFAULT_ENVIRONMENT else f".qvault/env/{environment}"


def declared_environments(document: Document) -> dict[str, dict[str, Any]]:
    declared = _mapping(document.data.get("environments"))
    return {name: _mapping(overrides) for name, overrides in declared.items()}


def for_environment(document: Document, name: str, root: Path, problems: list[Problem]) -> Document:
    declared = declared_environments(document)
    _check_name(document, name, declared)
    overrides, data = declared.get(name, {}), dict(document.data)
    if name != DEFAULT_ENVIRONMENT:
        for key in _NEVER_INHERITED:
            data.pop(key, None)
    inherited = _mapping(data.get("warehouse"))
    if "type" in _mapping(overrides.get("warehouse")):
        data.pop("warehouse", None)
    data = _merged(data, overrides)
    if name != DEFAULT_ENVIRONMENT:
        data["warehouse"] = _own_warehouse(data.get("warehouse") or {}, overrides, inherited, name)
        problems += _sharing_problems(document, name, data["warehouse"], root)
    prefix = ("environments", name)
    moved = {path[2:]: line for path, line in document.lines.items() if path[:2] == prefix}
    return Document(document.file, data, {**document.lines, **moved})


def check_spelling(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}", name):
        raise Refusal(f"`{name}` cannot name an environment.", "Use letters, digits, - and _.")


def _check_name(document: Document, name: str, declared: Mapping[str, Any]) -> None:
    known = [DEFAULT_ENVIRONMENT, *declared]
    check_spelling(name)
    if name in known:
        return
    # Some file systems would give the two names one folder.
    if same := [other for other in known if other.lower() == name.lower()]:
        raise Refusal(f"{document.file} has no environment `{name}`.", f"Did you mean `{same[0]}`?")
    if not _file_dialect(_mapping(document.data.get("warehouse"))):
        local = " or ".join(each.title for each in DIALECTS.values() if each.default_file)
        raise Refusal(
            f"{document.file} has no environment `{name}`, and only a {local} project has "
            "private environments.",
            f"Declare it under `environments`. {suggest(name, known)}",
        )
    if alike := [other for other in known if _resembles(name.lower(), other.lower())]:
        raise Refusal(
            f"{document.file} has no environment `{name}`, and the name is too like a declared "
            "one to be taken for a private environment.",
            f"Did you mean `{nearest(name, alike) or alike[0]}`? If not, choose another name, or "
            "declare this one under `environments`.",
        )


def _resembles(name: str, declared: str) -> bool:
    """Whether one may be a slip for the other, or a word for the same thing, as in prd and prod."""
    short, long = sorted((name, declared), key=len)
    one_letter = len(short) == len(long) > 1 and sum(map(str.__ne__, name, declared)) == 1
    same_stem = short[:4] == long[:4] and len(short) > 3
    abridged = len(short) > 2 and re.match(".*".join(short), long) is not None
    return (
        one_letter
        or sorted(name) == sorted(declared)
        or SequenceMatcher(None, name, declared).ratio() >= _ALIKE
        or ((name + declared).isalpha() and (same_stem or abridged))
    )


def _own_warehouse(
    warehouse: Any, overrides: Mapping[str, Any], inherited: Mapping[str, Any], name: str
) -> Any:
    """A warehouse's file is never inherited. Its name is, as the database is named after it."""
    named = "path" in _mapping(overrides.get("warehouse"))
    if named or not isinstance(warehouse, dict) or not (dialect := _file_dialect(warehouse)):
        return warehouse
    file = PurePath(str(inherited.get("path") or dialect.default_file)).name
    return warehouse | {"path": f"{state_folder(name)}/{file}"}


def _sharing_problems(
    document: Document, name: str, warehouse: Any, root: Path
) -> Iterator[Problem]:
    """An environment has its own ledger, which would run everything again in a shared place."""
    declared = {n: _mapping(o.get("warehouse")) for n, o in declared_environments(document).items()}
    default = _mapping(document.data.get("warehouse")) | declared.get(DEFAULT_ENVIRONMENT, {})
    if not (dialect := _file_dialect(_mapping(warehouse))):
        if not declared.get(name):
            message = f"The environment `{name}` names no warehouse of its own."
            fix = "Give it a `warehouse` with another database."
            yield document.problem(("environments", name), message, fix)
        return
    files = {other: settings.get("path") for other, settings in declared.items()}
    local = _file_dialect(default)
    files[DEFAULT_ENVIRONMENT] = local and default.get("path", local.default_file)
    ours = (root / str(_mapping(warehouse).get("path"))).resolve()
    for other, file in files.items():
        if other != name and file and (root / str(file)).resolve() == ours:
            message = f"The environments `{name}` and `{other}` name one {dialect.title} file."
            fix = "Give each its own, or leave `path` out."
            yield document.problem(("environments", name, "warehouse"), message, fix)


def _file_dialect(warehouse: Mapping[str, Any]) -> Dialect | None:
    """The dialect that these settings name, if its warehouse is a local file."""
    dialect = DIALECTS.get(str(dialect_name(warehouse.get("type", DEFAULT_DIALECT.name))))
    return dialect if dialect and dialect.default_file else None


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _merged(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in overrides.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = _merged(base[key], value) if nested else value
    return result
