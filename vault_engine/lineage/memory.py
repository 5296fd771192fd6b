"""Remembers the warehouse's columns in the project's cache, so lineage need not open it."""

import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.project import Project
from vault_engine.common.files import replacing
from vault_engine.lineage.model import Heading
from vault_engine.planner.selection import Selection
from vault_engine.runner.events import Listener
from vault_engine.runner.hooks import Hook
from vault_engine.runner.report import RunReport
from vault_engine.sql.model import Kind
from vault_engine.sql.names import column_name, in_quotes
from vault_engine.warehouse.base import Purpose, Warehouse, WarehouseError
from vault_engine.warehouse.describing import column_types


def remembered_columns(project: Project) -> dict[str, Heading]:
    found = remembered_types(project)
    return {table: Heading(tuple(names), True) for table, names in found.items() if names}


def remember_columns(
    project: Project, warehouse: Warehouse, tables: Collection[str] | None = None
) -> None:
    """Looks up the columns of these tables, or of all."""
    context = project.sql_context
    with warehouse.session(Purpose("qvault")) as session:
        found = column_types(session, context, tables)
    before = remembered_types(project)
    now = {} if tables is None else before | {table: {} for table in tables}
    for table, names in found.items():
        now[table] = {column_name(in_quotes(name), context): names[name] for name in names}
    if now != before:
        with suppress(OSError), replacing(_path(project)) as draft:
            draft.write_text(json.dumps(now))


class ColumnMemory(Hook):
    """After a run, looks again at the tables whose columns it may have changed."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def after_jobs(
        self, warehouse: Warehouse, selection: Selection, report: RunReport, listener: Listener
    ) -> None:
        project, jobs = self._catalog.project, self._catalog.jobs
        ran = [jobs[name] for name in {attempt.job for attempt in report.attempts} & jobs.keys()]
        known, tables = remembered_types(project) if ran else {}, set[str]()
        for job in ran:
            tables |= job.tables - known.keys()
            kinds = {statement.kind for statement in job.statements}
            if not kinds or kinds & {Kind.DDL, Kind.PROCEDURAL}:
                tables.update(job.targets)
        if tables:
            with suppress(WarehouseError):
                remember_columns(project, warehouse, tables)


def _path(project: Project) -> Path:
    return project.state_dir / "cache" / "columns.json"


def remembered_types(project: Project) -> dict[str, dict[str, str]]:
    """By table and column. A table that was looked for in vain has no columns."""
    try:
        return {
            table: {**types} for table, types in json.loads(_path(project).read_bytes()).items()
        }
    except (OSError, ValueError, TypeError, AttributeError):
        return {}
