"""The edges between a project's columns, and the walks along them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from vault_engine.catalog.catalog import Catalog
from vault_engine.common.errors import Refusal, suggest
from vault_engine.common.graphs import reachable
from vault_engine.lineage.model import (
    ANY_COLUMN,
    NO_ORIGIN,
    ColumnEdge,
    Heading,
    Origins,
    TableColumn,
    Traced,
)
from vault_engine.sql.names import column_name, table_name


@dataclass(frozen=True)
class ColumnGraph:
    """The column lineage of a whole project."""

    catalog: Catalog
    headings: Mapping[str, Heading]
    traces: Mapping[str, Mapping[str, Traced]]
    """By job or setup file, and then by table."""

    def edges_of(self, job: str) -> Iterator[ColumnEdge]:
        for table, traced in self.traces.get(job, {}).items():
            for column, origins in traced.origins.items():
                for source in sorted(origins, key=lambda origin: origin or ()):
                    yield ColumnEdge(source, TableColumn(table, column), job)

    def find(self, text: str) -> list[TableColumn]:
        """The columns that `TABLE` or `TABLE.COLUMN` names. Raises Refusal if there are none."""
        context, tables = self.catalog.project.sql_context, self._tables
        dots = [at for at, character in enumerate(text) if character == "."]
        for table_text, column_text in [(text, ""), *((text[:a], text[a + 1 :]) for a in dots)]:
            try:
                table = table_name(table_text, context)
                column = column_text and column_name(column_text, context)
            except ValueError:
                continue
            if table not in tables:
                continue
            names = self.columns_of(table)
            if column and column not in names and self.headings.get(table, Heading()).complete:
                raise Refusal(f"{table} has no column `{column_text}`.", suggest(column, names))
            return [TableColumn(table, name) for name in ([column] if column else names)]
        table_text = text.rpartition(".")[0] if len(dots) > 1 else text
        raise Refusal(f"No job reads or writes `{text}`.", suggest(table_text, tables))

    def upstream(self, columns: Iterable[TableColumn]) -> list[ColumnEdge]:
        """Every edge on the way to these columns."""
        found = reachable(columns, lambda column: filter(None, self._sources(column)))
        return self._in_order({edge for column in found for edge in self.edges_into(column)})

    def downstream(self, columns: Iterable[TableColumn]) -> list[ColumnEdge]:
        """Every edge on the way from these columns, and the unknown ones that may be."""
        found = reachable(
            columns, lambda column: (edge.target for edge in self.edges_out_of(column))
        )
        return self._in_order({edge for column in found for edge in self.edges_out_of(column)})

    def certainly_reached(self, columns: Iterable[TableColumn]) -> set[TableColumn]:
        """These columns, and those that are known to be made from them."""
        return reachable(columns, lambda c: (e.target for e in self.edges_out_of(c) if e.source))

    def edges_into(self, column: TableColumn) -> list[ColumnEdge]:
        into = self._into.get(column.table, {})
        unnamed = (
            edge._replace(target=column)
            for edge in into.get(ANY_COLUMN, ())
            if column.column not in self.traces[edge.job][column.table].origins
        )
        return [*into.get(column.column, ()), *unnamed]

    def known_sources(self, table: str) -> dict[str, set[TableColumn]]:
        """For each column of a job's target whose sources are all known: those sources.

        Views in setup/ are seen through, as in the graph of jobs.
        """
        writers = self.catalog.graph.writers[table]
        traces = [self.traces[job][table] for job in writers if table in self.traces.get(job, ())]
        found = {}
        for column in dict.fromkeys(name for traced in traces for name in traced.origins):
            origins = NO_ORIGIN
            for each in traces:
                origins |= each.origins.get(column, each.origins.get(ANY_COLUMN, NO_ORIGIN))
            if None not in (sources := self._beyond_views(origins)):
                found[column] = set(filter(None, sources))
        return found

    def _beyond_views(self, origins: Origins) -> Origins:
        def in_view(column: TableColumn | None) -> bool:
            return column is not None and column.table in self._setup_views

        if not (self._setup_views and any(map(in_view, origins))):
            return origins
        found = reachable(origins, lambda c: self._sources(c) if c and in_view(c) else ())
        return frozenset(column for column in found if not in_view(column))

    @cached_property
    def _setup_views(self) -> set[str]:
        made = {table for file in self.catalog.setup for table in self.traces[file.file]}
        return made - self.catalog.graph.writers.keys() - self.catalog.graph.readers.keys()

    def _sources(self, column: TableColumn) -> list[TableColumn | None]:
        return [edge.source for edge in self.edges_into(column)]

    def edges_out_of(self, column: TableColumn) -> list[ColumnEdge]:
        known, unknown = self._from
        named = known.get(column.table, {})
        wanted = named if column.column == ANY_COLUMN else [column.column]
        return [*(e for name in wanted for e in named.get(name, ())), *unknown[column.table]]

    def columns_of(self, table: str) -> list[str]:
        heading = self.headings.get(table, Heading())
        if heading.complete:
            return list(heading.names)
        seen = [*heading.names, *self._into.get(table, ()), *self._from[0].get(table, ())]
        return list(dict.fromkeys([*seen, ANY_COLUMN]))

    def _in_order(self, edges: Iterable[ColumnEdge]) -> list[ColumnEdge]:
        rank = self.catalog.graph.rank
        return sorted(edges, key=lambda e: (rank.get(e.job, -1), e.job, e.target, e.source or ()))

    @cached_property
    def _tables(self) -> set[str]:
        used = (table for job in self.catalog.jobs.values() for table in job.tables)
        return {*used, *(table for tables in self.traces.values() for table in tables)}

    @cached_property
    def _into(self) -> dict[str, dict[str, list[ColumnEdge]]]:
        found: dict[str, dict[str, list[ColumnEdge]]] = defaultdict(lambda: defaultdict(list))
        for job in self.traces:
            for edge in self.edges_of(job):
                found[edge.target.table][edge.target.column].append(edge)
        return found

    @cached_property
    def _from(self) -> tuple[dict[str, dict[str, list[ColumnEdge]]], dict[str, list[ColumnEdge]]]:
        """By source table: the edges from each column, and its readers' unknown edges."""
        known: dict[str, dict[str, list[ColumnEdge]]] = defaultdict(lambda: defaultdict(list))
        unknown: dict[str, list[ColumnEdge]] = defaultdict(list)
        setup = {file.file: file.statements for file in self.catalog.setup}
        for name in self.traces:
            job = self.catalog.jobs.get(name)
            for edge in self.edges_of(name):
                if edge.source:
                    known[edge.source.table][edge.source.column].append(edge)
                    continue
                makers = (s for s in setup.get(name, ()) if edge.target.table in s.writes)
                for table in job.reads if job else {table for s in makers for table in s.reads}:
                    unknown[table].append(edge)
        return known, unknown
