"""Puts the text of each job that starts into the ledger, once, with the project's git commit."""

import subprocess
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from vault_engine.catalog.model import Job
from vault_engine.common.secrets import redact
from vault_engine.ledger import text_store
from vault_engine.ledger.database import Transaction


def text_of(job: Job) -> tuple[list[str], list[int]]:
    """Its statements as the ledger keeps them, and the numbers of those that are switched off."""
    if job.load:
        texts = [job.load.model_dump_json(exclude_defaults=True, by_alias=True)]
    elif job.producer:
        texts = [job.producer.summary]
    else:
        texts = [s.text for s in job.statements] or [" ".join(job.command)]
    return [*map(redact, texts)], [s.number for s in job.statements if not s.enabled]


class Texts:
    """For one run."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._known: set[str] = set()

    def remember(self, transaction: Transaction, jobs: Iterable[Job], now: float) -> None:
        unknown = {job.text_key: job for job in jobs if job.text_key not in self._known}
        if not unknown:
            return
        self._known.update(unknown)
        new = text_store.missing(transaction, unknown.keys())
        text_store.add(transaction, [self._text(unknown[key], now) for key in new])

    def _text(self, job: Job, now: float) -> text_store.JobText:
        return text_store.JobText(job.text_key, *text_of(job), self._commit, now)

    @cached_property
    def _commit(self) -> str | None:
        if not any((folder / ".git").exists() for folder in (self._root, *self._root.parents)):
            return None
        try:
            found = subprocess.run(
                ["git", "rev-parse", "--verify", "HEAD"],
                cwd=self._root,
                capture_output=True,
                text=True,
            )
        except OSError:
            return None
        return found.stdout.strip() or None
