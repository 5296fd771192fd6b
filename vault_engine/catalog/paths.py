"""Which files each job writes and reads, and whether two spellings can mean one file."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property

from vault_engine.catalog.fields import composed
from vault_engine.catalog.model import DATE_PLACEHOLDERS, Batch, Job
from vault_engine.catalog.producer_settings import ExtractSettings, PythonSettings
from vault_engine.catalog.project import Project
from vault_engine.catalog.python_files import paths_in_code
from vault_engine.common.errors import JobError
from vault_engine.sql.files import FileUse, files_in
from vault_engine.sql.lexer import PLACEHOLDER
from vault_engine.sql.model import Statement
from vault_engine.sql.placeholders import render_text

_SQLITE_FILE = re.compile(r"^sqlite(?:\+\w+)?:///([^?]+)")


class JobPaths:
    """Paths are relative to the project where they can be, with params filled in."""

    def __init__(self, project: Project, views: Mapping[str, Iterable[Statement]]) -> None:
        """`views` has the statements of the script that defines each view."""
        self._project, self._views = project, views

    def written_by(self, job: Job) -> list[str]:
        exports = (s for s in job.statements if s.verb in ("COPY", "EXPORT"))
        return [self._spelt(path) for s in exports for path in self._use(s).writes]

    def read_by(self, job: Job) -> list[str]:
        """Less those that it has written itself by then."""
        if job.load:
            return [self._spelt(job.load.load)]
        if isinstance(job.producer, ExtractSettings):
            return [self._spelt(file) for file in _SQLITE_FILE.findall(job.producer.extract)]
        found: list[str] = []
        own: list[str] = []
        for statement in job.statements:
            use = self._use(statement)
            viewed = (path for name in statement.reads for path in self._viewed.get(name, ()))
            reads = map(self._spelt, (*use.reads, *viewed))
            found += (path for path in reads if not any(may_be_read_as(w, path) for w in own))
            own += map(self._spelt, use.writes)
        return found

    def named_by(self, job: Job) -> list[str]:
        """A command's arguments, or a function's strings, as paths. It may read or write them."""
        if isinstance(job.producer, PythonSettings):
            return list(map(self._spelt, paths_in_code(self._project.root, job.producer.file)))
        return [self._spelt(word.rpartition("=")[2]) for word in job.command[1:]]

    @cached_property
    def _viewed(self) -> dict[str, list[str]]:
        return {
            view: [path for s in statements if view in s.writes for path in self._use(s).reads]
            for view, statements in self._views.items()
        }

    def _use(self, statement: Statement) -> FileUse:
        return files_in(statement.text, self._project.sql_context.dialect)

    def _spelt(self, path: str) -> str:
        path = composed(PLACEHOLDER.sub(self._filled, path))
        if path.startswith("@"):
            stage, slash, rest = path.partition("/")
            return stage.lower() + slash + rest
        if "://" in path:
            return path
        root = str(self._project.root)
        whole = os.path.normpath(os.path.join(root, path))
        return whole.removeprefix(root + os.sep).replace(os.sep, "/")

    def _filled(self, found: re.Match[str]) -> str:
        if found["name"].startswith("params."):
            with suppress(JobError, ValueError):
                return render_text(found[0], {"params": self._project.settings.params})
        return (
            f"{{{{ {found['name']}{':' + found['format'].strip() if found['format'] else ''} }}}}"
        )


def may_be_read_as(written: str, read: str) -> bool:
    """What is written may be a folder of parts, and what is read a pattern or a stage's prefix."""
    if read.startswith("@"):
        return written.startswith(read) or read.startswith(written)
    if read.startswith(written.rstrip("/") + "/"):
        return True
    names = {found["name"] for found in PLACEHOLDER.finditer(read)}
    if "previous_business_date" in names:
        return False
    if any(name.startswith("context.") for name in names) != ("{{ context." in written):
        written, read = (re.sub(r"\{\{ context\.\S+ \}\}", "*", path) for path in (written, read))
        if fnmatchcase(read, written):
            return True
    return written == read or fnmatchcase(written, read.replace("**/", "*"))


def names_a_date(path: str) -> bool:
    return any(found["name"] in DATE_PLACEHOLDERS for found in PLACEHOLDER.finditer(path))


def is_shared(texts: Iterable[str], batch: Batch) -> bool:
    """Whether the texts come out the same for two contexts of the batch."""
    names = {found["name"] for text in texts for found in PLACEHOLDER.finditer(text)}
    varying = (column for column, values in batch.settings.context.items() if values[1:])
    return "batch_id" not in names and any(f"context.{column}" not in names for column in varying)
