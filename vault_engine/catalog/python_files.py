"""Reads a Python job's code without running it."""

import ast
import os
import re
import warnings
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from vault_engine.common.errors import BadValue, suggest
from vault_engine.common.graphs import reachable

FILLED_IN = "***"
"""In a path: a value of an f-string. It matches as a wildcard does, but stands for one file."""

_PATH = re.compile(r"[^\n]*[./][^\n]*")


class PythonFile(NamedTuple):
    """What one file holds."""

    code: str
    """Without its comments and spacing."""
    names: frozenset[str]
    """All that it defines or imports."""
    imports: tuple[tuple[int, str], ...]
    """Each module that it may import: how many dots it begins with, and the rest."""
    paths: tuple[str, ...]
    """Its strings that look like a file's path."""


def import_folders(root: Path, file: str) -> list[Path]:
    """Where a job's own modules are looked for."""
    return list(dict.fromkeys([(root / file).parent, root]))


def code_files(root: Path, file: str) -> list[Path]:
    """The job's file, and the project's other files that it imports, however indirectly."""
    folders = import_folders(root, file)

    def imported(path: Path) -> Iterator[Path]:
        try:
            imports = _read(path).imports
        except BadValue:
            return
        for dots, module in imports:
            for folder in path.parents[dots - 1 : dots] if dots else folders:
                for part in filter(None, module.split(".")):
                    folder = folder / part
                    yield from filter(Path.is_file, (Path(f"{folder}.py"), folder / "__init__.py"))

    return sorted(reachable([root / file], imported))


def job_code(root: Path, file: str, function: str) -> tuple[str, ...]:
    """The code of each of `code_files`. Raises BadValue if the function cannot be there."""
    names = _read(root / file).names
    if names.isdisjoint({function, "*"}):
        raise BadValue(f"{file} has no function `{function}`.", suggest(function, names))
    return tuple(_read(path).code for path in code_files(root, file))


def paths_in_code(root: Path, file: str) -> list[str]:
    """The paths that a job's code spells out. It may read those files or write them."""
    try:
        return [path for each in code_files(root, file) for path in _read(each).paths]
    except BadValue:
        return []


def _read(path: Path) -> PythonFile:
    try:
        seen = os.stat(path)
        return _parse(path, (seen.st_size, seen.st_mtime_ns, seen.st_ctime_ns))
    except OSError as error:
        fix = "Give its path from the project's folder."
        raise BadValue(f"{path} cannot be read: {error.strerror}.", fix) from None
    except (SyntaxError, ValueError, RecursionError) as error:
        raise BadValue(f"{path.name} is not valid Python: {error}.", "Correct it.") from None


@lru_cache(maxsize=4096)
def _parse(path: Path, version: object) -> PythonFile:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(path.read_bytes(), path.name)
    names, imports = set(), list[tuple[int, str]]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            imports += ((node.level, f"{node.module or ''}.{alias.name}") for alias in node.names)
            names |= {alias.asname or alias.name for alias in node.names}
        elif isinstance(node, ast.FunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    paths = tuple(text for text in _strings(tree) if _PATH.fullmatch(text))
    return PythonFile(ast.unparse(tree), frozenset(names), tuple(imports), paths)


def _strings(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.JoinedStr):
        if (text := "".join(map(_piece, node.values))).strip("*./"):
            yield text
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    else:
        for child in ast.iter_child_nodes(node):
            yield from _strings(child)


def _piece(node: ast.expr) -> str:
    """A part of an f-string: its text, a placeholder for the job's date, or a wildcard."""
    if isinstance(node, ast.Constant):
        return str(node.value)
    assert isinstance(node, ast.FormattedValue)
    name = ast.unparse(node.value).rpartition(".")[2]
    if name not in ("business_date", "previous_business_date"):
        return FILLED_IN
    spec = "".join(_strings(node.format_spec)) if node.format_spec else ""
    return f"{{{{ {name}{':' * bool(spec)}{spec} }}}}"
