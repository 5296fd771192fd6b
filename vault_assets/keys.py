"""The names under which Dagster knows tables, files, jobs and batches. Imports no Dagster."""

import re
from collections import defaultdict
from enum import StrEnum

from vault_assets.names import definition_name, distinct_names, distinct_paths
from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.model import Batch, Job
from vault_engine.sql.names import name_parts


class Kind(StrEnum):
    TABLE = "table"
    JOB = "job"
    """A job that has no target."""
    FILE = "file"
    KPI = "kpi"
    SLA = "sla"


Subject = tuple[Kind, str]


def writers_by_subject(catalog: Catalog) -> dict[Subject, tuple[str, ...]]:
    written = {(Kind.TABLE, table): names for table, names in catalog.graph.writers.items()}
    return written | {(Kind.JOB, j.name): (j.name,) for j in catalog.jobs.values() if not j.targets}


def sources_of(job: Job) -> list[Subject]:
    files = [(Kind.FILE, job.load.load)] if job.load else []
    return [*files, *((Kind.TABLE, table) for table in job.sources)]


def asset_paths(catalog: Catalog) -> dict[Subject, tuple[str, ...]]:
    settings = catalog.project.settings
    subjects = {
        *writers_by_subject(catalog),
        *(source for job in catalog.jobs.values() for source in sources_of(job)),
        *((Kind.TABLE, name) for name in catalog.entities),
        *((Kind.KPI, name) for name in settings.kpis),
        *((Kind.SLA, name) for name in settings.slas),
    }
    return distinct_paths({subject: _path(subject) for subject in sorted(subjects)})


def job_asset_paths(catalog: Catalog) -> dict[str, list[tuple[str, ...]]]:
    """By job: the key paths of the assets that it writes."""
    paths, found = asset_paths(catalog), defaultdict(list)
    for subject, writers in writers_by_subject(catalog).items():
        for name in writers:
            found[name].append(paths[subject])
    return dict(found)


def batch_job_names(catalog: Catalog) -> dict[str, str]:
    """By batch: its Dagster job."""
    return distinct_names({name: name for name in catalog.batches}, definition_name)


def context_labels(batch: Batch) -> dict[str, str]:
    """By context: its part of a partition's key."""
    labels = {key: ";".join(row.values()) for key, row in batch.contexts.items() if key}
    return distinct_names(labels, lambda text: re.sub(r"[\x00-\x1f]|\.{3}", "_", text))


def window_key(business_date: str) -> str:
    """A repeated hour carries its offset, which Dagster's time windows write without a colon."""
    return re.sub(r"(T.*[+-]\d\d):(\d\d)$", r"\1\2", business_date)


def _path(subject: Subject) -> tuple[str, ...]:
    kind, name = subject
    if kind is Kind.TABLE:
        return name_parts(name)
    if kind is Kind.FILE:
        name = re.sub(r"[_-]?\{\{.*?\}\}", "", name)
    return (kind.value, *(part for part in re.split(r"[/\\]", name) if part.strip(".")))
