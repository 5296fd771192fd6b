"""Traces a whole project, and parses only the jobs whose SQL or tables have changed."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import xxhash

from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.model import Job, JobKind
from vault_engine.catalog.schemas_file import Columns
from vault_engine.lineage.graph import ColumnGraph
from vault_engine.lineage.memory import remembered_columns
from vault_engine.lineage.model import ANY_COLUMN, UNKNOWN_ORIGIN, Heading, TableColumn, Traced
from vault_engine.sql.cache import TextCache
from vault_engine.sql.model import SqlContext, Statement
from vault_engine.sql.names import column_name, in_quotes


def trace_project(
    catalog: Catalog, schemas: Mapping[str, Columns], only: Iterable[str] | None = None
) -> ColumnGraph:
    """Never opens the warehouse. Its columns as last remembered come before those in `schemas`.

    With `only`, it traces just those jobs and their ancestors.
    """
    wanted = catalog.jobs.keys() if only is None else catalog.relatives(only, upstream=True)
    tracing, project = _Tracing(catalog), catalog.project
    headings, real = tracing.headings, remembered_columns(project)
    for table, columns in schemas.items():
        headings[table] = Heading(tuple(tracing.stored(name) for name, _ in columns), True)
    for job in catalog.jobs.values():
        if job.filling and job.filling.columns and job.targets:
            headings.setdefault(job.targets[0], tracing.declared(job))
    headings |= real
    traces = {}
    for file in catalog.setup:
        traces[file.file] = tracing.script(file.statements)
        # The warehouse's tables may have been altered since.
        headings |= real
    for job in (job for job in catalog.jobs.values() if job.name in wanted):
        if job.statements:
            traces[job.name] = tracing.script(job.statements, job.scratch, job.targets)
        elif job.kind not in (JobKind.LOAD, JobKind.EXTRACT):
            traces[job.name] = {t: _opaque(headings.get(t, Heading())) for t in job.targets}
    tracing.cache.save(unused_too=only is not None)
    return ColumnGraph(catalog, headings, traces)


def _opaque(heading: Heading) -> Traced:
    names = heading.names if heading.complete else (*heading.names, ANY_COLUMN)
    return Traced(heading, dict.fromkeys(names, UNKNOWN_ORIGIN))


class _Tracing:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self.context = catalog, catalog.project.sql_context
        self.cache = TextCache(
            catalog.project.state_dir / "cache" / "lineage.json", Path(__file__).parent
        )
        self.headings: dict[str, Heading] = {}
        self._setup = [statement for file in catalog.setup for statement in file.statements]
        routines = [s.fingerprint for s in self._setup if s.verb == "CREATE" and not s.effects]
        self._common = [repr(replace(self.context, params={})), routines]

    def stored(self, name: str) -> str:
        return column_name(in_quotes(name), self.context)

    def declared(self, job: Job) -> Heading:
        """A file may have more columns than its load declares, unless it has no header."""
        assert job.filling is not None
        names = tuple(column_name(name, self.context) for name in job.filling.columns)
        return Heading(
            names, bool(job.load and job.load.header_row == 0 and job.load.mode != "by_date")
        )

    def script(
        self,
        statements: Iterable[Statement],
        scratch: Iterable[str] = (),
        targets: Iterable[str] = (),
    ) -> dict[str, Traced]:
        statements, scratch, targets = list(statements), sorted(scratch), list(targets)
        used = sorted({*targets, *(table for s in statements for table in s.reads | s.writes)})
        known = {table: self.headings[table] for table in used if table in self.headings}
        texts = [(s.fingerprint, s.enabled) for s in statements]
        facts = json.dumps([self._common, texts, scratch, targets, known])
        if entry := self.cache.get(key := xxhash.xxh3_128_hexdigest(facts.encode())):
            traced = _decode(entry)
        else:
            from vault_engine.lineage.scripts import trace_script

            traced = trace_script(statements, self._full_context, known, scratch, targets)
            self.cache.put(key, _encode(traced))
        for table, each in traced.items():
            if each.heading.complete or table not in self.headings:
                self.headings[table] = each.heading
        return traced

    @cached_property
    def _full_context(self) -> SqlContext:
        from vault_engine.lineage.scripts import defined_functions

        return replace(self.context, functions=defined_functions(self._setup, self.context))


def _encode(traces: Mapping[str, Traced]) -> str:
    return json.dumps(traces, separators=(",", ":"), default=list)


def _decode(text: str) -> dict[str, Traced]:
    return {
        table: Traced(
            Heading(tuple(names), complete),
            {name: frozenset([o and TableColumn(*o) for o in of]) for name, of in origins.items()},
        )
        for table, ((names, complete), origins) in json.loads(text).items()
    }
