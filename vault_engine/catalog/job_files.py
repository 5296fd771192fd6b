"""Reads the files under jobs/."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from vault_engine.catalog.drafts import JobDraft
from vault_engine.catalog.job_settings import CommandSettings, JobSettings
from vault_engine.catalog.load_settings import LoadSettings
from vault_engine.catalog.load_urls import with_checked_urls
from vault_engine.catalog.producer_settings import ExtractSettings, PythonSettings
from vault_engine.catalog.project import read_text
from vault_engine.catalog.python_files import code_files, job_code
from vault_engine.catalog.yaml_files import Document, checked, parse_yaml
from vault_engine.common.errors import BadValue, Problem
from vault_engine.sql.model import SqlPart

JOB_SUFFIXES = (".sql", ".yaml", ".yml")

_COMMENT = re.compile(r"\s*(?:--[^\n]*|/\*(.*?)\*/)", re.DOTALL)
HEADER_MARK = re.compile(r"\*?\s*vault(?=[ \t]*(?:\n|$|\w+:|\{))", re.IGNORECASE)
_STRAY_HEADER = re.compile(r"^[ \t]*/\*[ \t]*vault[ \t]*\n", re.IGNORECASE | re.MULTILINE)
_NEARLY_HEADER = re.compile(
    rf"^[ \t]*(?:/\*|--)\W*q?vault\W+(?:{'|'.join(JobSettings.model_fields)})[ \t]*:",
    re.IGNORECASE | re.MULTILINE,
)

Part = TypeVar("Part", bound=BaseModel)


class _LoadFile(JobSettings, LoadSettings):
    pass


class _CommandFile(JobSettings, CommandSettings):
    pass


class _ExtractFile(JobSettings, ExtractSettings):
    pass


class _PythonFile(JobSettings, PythonSettings):
    pass


_YAML_KINDS: dict[str, type[JobSettings]] = {
    "load": _LoadFile,
    "command": _CommandFile,
    "extract": _ExtractFile,
    "python": _PythonFile,
}


def definition_files(root: Path, folder: str, suffixes: tuple[str, ...]) -> list[str]:
    """Paths relative to the root, in name order, without hidden files and editors' leftovers."""
    return sorted(_walk(root, folder, suffixes)) if (root / folder).is_dir() else []


def _walk(root: Path, relative: str, suffixes: tuple[str, ...]) -> Iterator[str]:
    with os.scandir(os.path.join(root, relative)) as entries:
        for entry in entries:
            if entry.name.startswith((".", "~$")):
                continue
            if entry.is_dir():
                yield from _walk(root, f"{relative}/{entry.name}", suffixes)
            elif entry.name.lower().endswith(suffixes):
                yield f"{relative}/{entry.name}"


def read_job_files(root: Path, problems: list[Problem]) -> Iterator[JobDraft]:
    for file in definition_files(root, "jobs", JOB_SUFFIXES):
        text = read_text(root, file, problems)
        if text is None:
            continue
        name = file.removeprefix("jobs/").rpartition(".")[0]
        group = name.partition("/")[0] if "/" in name else "default"
        if file.lower().endswith(".sql"):
            yield _sql_job(name, group, file, text, problems)
        elif draft := _yaml_job(name, group, parse_yaml(text, file, problems), root, problems):
            yield draft


def python_job_files(root: Path, job_files: Iterable[str]) -> Iterator[Path]:
    """The code of the Python jobs among these files, found without reading the project."""
    for file in job_files:
        if not file.lower().endswith(".sql"):
            with suppress(OSError):
                seen = os.stat(os.path.join(root, file))
                if script := _script_named(root, file, (seen.st_mtime_ns, seen.st_ctime_ns)):
                    yield from code_files(root, script)


@lru_cache(maxsize=16384)
def _script_named(root: Path, file: str, version: object) -> str:
    text = read_text(root, file, []) or ""
    document = parse_yaml(text, file, []) if "python" in text else None
    return str(document.data.get("python", "")).rpartition(":")[0] if document else ""


def _sql_job(name: str, group: str, file: str, text: str, problems: list[Problem]) -> JobDraft:
    document, body_start, header_end = None, 0, 0
    while comment := _COMMENT.match(text, body_start):
        body_start = comment.end()
        if marker := HEADER_MARK.match(comment[1] or ""):
            start = comment.start(1) + marker.end()
            line = text.count("\n", 0, start) + 1
            document = parse_yaml(text[start : comment.end(1)], file, problems, line)
            header_end = body_start
            break
    if stray := _STRAY_HEADER.search(text, body_start):
        line = text.count("\n", 0, stray.start()) + 1
        fix = "Keep one header, above the first statement."
        problems.append(Problem(file, line, "This `/* vault` header would be ignored.", fix))
    elif nearly := _NEARLY_HEADER.search(text, header_end):
        line = text.count("\n", 0, nearly.start()) + 1
        fix = "Put them in `/* vault ... */` above the first statement, or reword the comment."
        problems.append(Problem(file, line, "The settings in this comment would be ignored.", fix))
    settings = checked(JobSettings, document, problems) if document else None
    return JobDraft(
        name, group, document or Document(file), settings or _no_settings(), (SqlPart(text, file),)
    )


def _yaml_job(
    name: str, group: str, document: Document | None, root: Path, problems: list[Problem]
) -> JobDraft | None:
    if document is None:
        return None
    kinds = [kind for kind in _YAML_KINDS if kind in document.data]
    if len(kinds) != 1:
        message = "A YAML job is either a file load, a command, an extract or a Python function."
        fix = "Give it `load: PATH`, `command: [...]`, `extract: URL` or `python: FILE.py:NAME`."
        problems.append(Problem(document.file, 1, message, fix))
        return None
    whole = checked(_YAML_KINDS[kinds[0]], document, problems)
    if whole is None:
        return None
    draft = JobDraft(name, group, document, _part(JobSettings, whole))
    try:
        if isinstance(whole, _CommandFile):
            return replace(draft, command=whole.command)
        if isinstance(whole, _ExtractFile):
            return replace(draft, producer=_part(ExtractSettings, whole))
        if isinstance(whole, _PythonFile):
            draft = replace(draft, producer=_part(PythonSettings, whole))
            return replace(draft, code=job_code(root, whole.file, whole.function))
        return replace(draft, load=with_checked_urls(_part(LoadSettings, whole), root))
    except BadValue as error:
        problems.append(document.problem((kinds[0],), error.cause, error.fix))
        return draft if draft.producer else None


def _part(model: type[Part], whole: BaseModel) -> Part:
    """The fields of `whole` that belong to `model`, without validating them again."""
    given = whole.model_fields_set & model.model_fields.keys()
    return model.model_construct(given, **{name: getattr(whole, name) for name in given})


@cache
def _no_settings() -> JobSettings:
    return JobSettings()
