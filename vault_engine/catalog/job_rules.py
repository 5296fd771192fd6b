"""Checks that a job's settings, placeholders and statements make sense where it stands."""

import re
from collections.abc import Iterable, Iterator, Mapping

from vault_engine.catalog.drafts import JobDraft
from vault_engine.catalog.model import DATE_PLACEHOLDERS, Batch, Job, JobKind
from vault_engine.catalog.producer_settings import ExtractSettings
from vault_engine.catalog.project import Project
from vault_engine.catalog.publish_rules import publish_problems
from vault_engine.common.errors import Problem, suggest
from vault_engine.common.secrets import without_password
from vault_engine.sql.model import Kind
from vault_engine.sql.placeholders import placeholder_names

_NEEDS_CALENDAR = "Give its batch a `calendar` in vault.yaml"
_IN_BRACES = re.compile(r"\{\{[^{}]*\}\}")


def job_problems(
    job: Job, draft: JobDraft, batch: Batch | None, project: Project
) -> Iterator[Problem]:
    """Every fault of one job. `batch` is None when vault.yaml is too broken to tell its batch."""
    where = draft.document.problem
    if job.kind is JobKind.SQL:
        yield from _atomic_problems(job)
        yield from unresolved_problems(job, draft)
    if job.filling and len(job.settings.target or ()) != 1:
        message = f"{'A load' if job.load else 'This kind of job'} fills exactly one table."
        yield where(("target",), message, "Set `target: SCHEMA.TABLE`.")
    if job.producer and job.settings.by_date and job.producer.mode != "by_date":
        yield where(("by_date",), "`mode` decides how this job writes.", "Set `mode: by_date`.")
    if job.settings.host and job.kind is not JobKind.COMMAND:
        yield where(("host",), "Only a command can run on a `host`.", "Remove the setting.")
    if draft.settings.opens_warehouse and job.producer:
        fix = "Read the warehouse with `job.read` in a Python job, or use a command."
        yield where(("opens_warehouse",), "Only a command can open the warehouse itself.", fix)
    warehouse = project.settings.warehouse
    if any(table.startswith(f"{warehouse.control_schema}.") for table in job.targets):
        message = f"The schema `{warehouse.control_schema}` is reserved."
        yield where(("target",), message, "Write to another one.")
    if not project.problems:
        yield from publish_problems(job, draft, project.sql_context.dialect)
        size, atomic = job.settings.warehouse_size, job.settings.atomic
        for setting, message, fix in warehouse.job_faults(size, atomic, job.statements):
            yield where((setting,), message, fix)
    if batch is None:
        return
    hosts = project.settings.hosts
    if job.settings.host and job.settings.host not in hosts:
        message = f"`hosts` in vault.yaml does not list `{job.settings.host}`."
        yield where(("host",), message, suggest(job.settings.host, hosts))
    if job.filling and job.filling.mode == "by_date" and not batch.calendar:
        yield where(("mode",), "`by_date` needs business dates.", f"{_NEEDS_CALENDAR}.")
    for statement in job.statements:
        for message, fix in placeholder_faults(statement.placeholders, batch, project):
            yield Problem(statement.file, statement.line, message, fix)
    for setting, text in _templates(job):
        try:
            for message, fix in placeholder_faults(placeholder_names(text), batch, project):
                yield where((setting,), message, fix)
        except ValueError as error:
            yield where((setting,), str(error), "")


def _templates(job: Job) -> Iterator[tuple[str, str]]:
    yield from (("command", word) for word in job.command)
    if job.load:
        yield "load", job.load.load
        yield "done_file", job.load.done_file or ""
    if isinstance(job.producer, ExtractSettings):
        yield "extract", without_password(job.producer.extract)
        yield "query", " ".join(found[0] for found in _IN_BRACES.finditer(job.producer.query))


def _atomic_problems(job: Job) -> Iterator[Problem]:
    for statement in job.statements:
        if statement.kind is Kind.ROLLBACK and job.settings.atomic:
            message = "An `atomic` job is one transaction, which ROLLBACK would undo."
            yield Problem(statement.file, statement.line, message, "Remove one of the two.")


def unresolved_problems(job: Job, draft: JobDraft) -> Iterator[Problem]:
    for statement in job.statements:
        if not statement.unresolved:
            continue
        missing = [
            *(["`sources` (write `sources: []` for none)"] * (job.settings.sources is None)),
            *(["`target`"] * (not job.targets)),
        ]
        if missing:
            yield Problem(
                statement.file,
                statement.line,
                f"Statement {statement.number} of {draft.name} is unresolved: "
                f"{statement.unresolved.removesuffix('.')}.",
                f"If the SQL is right, declare the job's {' and '.join(missing)}.",
            )


def placeholder_faults(
    names: Iterable[str], batch: Batch | None, project: Project
) -> Iterator[tuple[str, str]]:
    """A message and a fix for each name that has no value. Setup files have no batch."""
    for name in sorted(names):
        head, _, rest = name.partition(".")
        shown = f"`{{{{ {name} }}}}`"
        if head == "params":
            if not _has_path(project.settings.params, rest):
                fix = suggest(rest, project.settings.params)
                yield f"{shown} is not among the `params` in vault.yaml.", fix
        elif batch is None:
            yield f"{shown} has no value in a setup file.", "Only `params` can be used here."
        elif name in DATE_PLACEHOLDERS:
            if not batch.calendar:
                message = f"{shown} has no value: the batch `{batch.name}` has no calendar."
                yield message, f"{_NEEDS_CALENDAR}."
        elif head == "context":
            if rest not in batch.settings.context:
                message = f"{shown} is not a `context` column of the batch `{batch.name}`."
                yield message, suggest(rest, batch.settings.context)
        elif head == "event" and rest.partition(".")[0] == "payload":
            if not batch.event:
                yield f"{shown} has no value: no event runs this job.", "List it under `events`."
        elif name != "batch_id":
            known = [*DATE_PLACEHOLDERS, "batch_id", "event.payload"]
            known += [f"params.{key}" for key in project.settings.params]
            known += [f"context.{key}" for key in batch.settings.context]
            yield f"{shown} is not a placeholder.", suggest(name, known)


def _has_path(value: object, path: str) -> bool:
    for step in path.split("."):
        if not isinstance(value, Mapping) or step not in value:
            return False
        value = value[step]
    return True
