"""Puts a corrected file in the place of one that a load takes, and keeps the one that was there."""

import filecmp
import gzip
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from glob import has_magic
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from uuid import uuid4

from vault_engine.access import audit
from vault_engine.app.vault import Vault
from vault_engine.catalog.jobs import digest
from vault_engine.catalog.model import Job, Link
from vault_engine.common.errors import JobError, Refusal
from vault_engine.common.refusals import Conflict, NotFound
from vault_engine.ledger.hub.turns import writing
from vault_engine.ledger.lookups.batch_runs import BatchRunKey
from vault_engine.loads.request import LoadRequest

_GZIP = b"\x1f\x8b"
_VOUCH = "If it is the right file all the same, tick the box."


class EarlierFile(NamedTuple):
    name: str
    replaced_at: float
    size: int


@dataclass(frozen=True)
class LoadedFile:
    """One path that a load reads for a date. The file may not have come yet."""

    vault: Vault
    job: Job
    path: str
    """As the load names it."""

    @property
    def place(self) -> Path:
        return self.vault.project.root / self.path

    @property
    def status(self) -> os.stat_result | None:
        return self.place.stat() if self.place.is_file() else None

    @property
    def stamp(self) -> str:
        """Changes whenever the file does."""
        seen = self.status
        return digest(seen and (seen.st_size, seen.st_mtime_ns, seen.st_ino))

    @property
    def earlier(self) -> list[EarlierFile]:
        """What it held before each replacement, newest first."""
        kept = (each for each in self._kept.glob("*") if each.name.isdecimal())
        found = (EarlierFile(each.name, int(each.name) / 1e6, each.stat().st_size) for each in kept)
        return sorted(found, key=lambda each: -each.replaced_at)

    def check_name(self, given: str) -> None:
        """Another date's file would load without an error, so only its name can give it away."""
        wanted, name = (Path(text.lower().removesuffix(".gz")) for text in (self.place.name, given))
        rest = name.stem.removeprefix(wanted.stem)
        if name.suffix != wanted.suffix or rest == name.stem or rest[:1].isalnum():
            raise Conflict(
                f"`{given:.100}` is not named like {self.place.name}.",
                _VOUCH,
            )

    def replace(self, content: Iterable[bytes], stamp: str, actor: str, *, vouched: bool) -> None:
        """All of it or nothing, if the file still has that `stamp`. Packs it for a `.gz` path.

        Unless it is `vouched` for, it must load, and look like the file that it replaces.
        """
        with self._beside() as new:
            chunks = (chunk for chunk in content if chunk)
            head = b""
            while len(head) < len(_GZIP) and (more := next(chunks, b"")):
                head += more
            if not head:
                raise Refusal("That file is empty.", "Choose the corrected file.")
            packs = self.path.lower().endswith(".gz") and not head.startswith(_GZIP)
            with ExitStack() as stack:
                file = stack.enter_context(new.open("xb"))
                out = stack.enter_context(gzip.GzipFile("", "wb", 6, file, 0)) if packs else file
                out.writelines(chain([head], chunks))
            if not vouched:
                self._check_content(new)
            self._swap(new, stamp, actor, "file.replace")

    def put_back(self, name: str, stamp: str, actor: str) -> None:
        if name not in (each.name for each in self.earlier):
            raise NotFound(f"No such earlier version of {self.path} is kept.")
        with self._beside() as new:
            shutil.copyfile(self._kept / name, new)
            self._swap(new, stamp, actor, "file.put_back")

    def _check_content(self, new: Path) -> None:
        try:
            columns, rows = self._outline(new)
        except JobError as error:
            raise Conflict(f"That file would not load: {error}", _VOUCH) from error
        try:
            earlier, had_rows = self._outline(self.place) if self.status else ([], 0)
        except JobError:
            return  # That may be why it is being replaced.
        if had_rows and not rows:
            raise Conflict(f"That file has no rows, where {self.path} has {had_rows:,}.", _VOUCH)
        if lacking := [name for name in earlier if name not in columns]:
            names = ", ".join(lacking)
            raise Conflict(f"That file lacks columns that {self.path} has: {names:.200}.", _VOUCH)

    def _outline(self, file: Path) -> tuple[list[str], int]:
        """The columns and the number of rows that the load would find in it."""
        from vault_engine.loads.staging import stage_files

        assert self.job.load is not None
        settings = self.job.load.model_copy(update={"mode": "replace"})
        with TemporaryDirectory() as folder:
            # The format is known from the name.
            (named := Path(folder, self.place.name)).symlink_to(file)
            request = LoadRequest(self.job.targets[0], (named,), settings, named.parent, {})
            with stage_files(request, None) as staged:
                return [column.name.lower() for column in staged.columns], staged.row_count

    @property
    def _kept(self) -> Path:
        return self.vault.project.state_dir / "replaced" / f"{self.place.name}.{digest(self.path)}"

    @contextmanager
    def _beside(self) -> Iterator[Path]:
        """A path in the same folder, under a name that no load takes."""
        if self.place.is_symlink():
            raise Refusal(f"{self.path} is a link to another file.", "Replace that on the server.")
        new = self.place.with_name(f".{uuid4().hex}.part")
        try:
            try:
                yield new
            finally:
                new.unlink(missing_ok=True)
        except OSError as error:
            raise Refusal(
                f"{self.path} could not be replaced: {error.strerror or error}.",
                "The server needs room, and the right to write, in that folder.",
            ) from error

    def _swap(self, new: Path, stamp: str, actor: str, action: str) -> None:
        vault, copy = self.vault, None
        with new.open("rb+") as file:
            os.fsync(file.fileno())
        if self.status:
            if filecmp.cmp(new, self.place, shallow=False):
                raise Conflict(f"{self.path} holds just that already, so nothing was changed.")
            self._kept.mkdir(parents=True, exist_ok=True)
            copy = self._kept / str(round(vault.clock() * 1e6))
            shutil.copymode(self.place, new)
            shutil.copy(self.place, copy)
        # The ledger's lock keeps two replacements apart, and a failed one out of the audit log.
        with writing(vault.ledger) as transaction:
            if stamp != self.stamp:
                if copy:
                    copy.unlink()
                raise Conflict(f"{self.path} has changed since it was shown.", "Look at it again.")
            details = {"job": self.job.name, "bytes": new.stat().st_size}
            audit.note(transaction, vault.clock(), actor, action, self.path, **details)
            new.replace(self.place)
        vault.ledger.ring()


def loaded_files(vault: Vault, job: Job, run: BatchRunKey) -> list[LoadedFile]:
    """Those that the load finds for the batch run or, if it finds none, the one that it awaits."""
    if job.load is None or vault.catalog.batches[job.batch].event:
        raise Refusal(f"{job.name} does not load a file for a date or a request.")
    for edge in vault.catalog.graph.parents[job.name]:
        if edge.link is Link.FILE:
            raise Refusal(f"{edge.parent} writes the file of {job.name}.", "Mend and rerun that.")
    batch, end, context = run
    with vault.planning.session(scans_files=False).reading() as (_, view):
        found = next(r for r in view.board.runs_after(batch, end - 0.5) if r.context == context)
        sighting = view.sight(job, found)
    if sighting.fault or "://" in sighting.pattern:
        cause = sighting.fault or f"{job.name} loads from another machine."
        raise Refusal(cause, "Put the corrected file there, and it will be noticed.")
    awaited = [] if has_magic(sighting.pattern) else [sighting.pattern]
    return [LoadedFile(vault, job, path) for path in sorted(sighting.stats) or awaited]
