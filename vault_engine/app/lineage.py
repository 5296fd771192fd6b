"""Column lineage, for the command line, Dagster and `try`."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.project import Project
from vault_engine.catalog.schemas_file import read_schemas
from vault_engine.common.errors import ProjectError, suggest
from vault_engine.common.refusals import NotFound
from vault_engine.lineage.build import trace_project
from vault_engine.lineage.graph import ColumnGraph
from vault_engine.lineage.memory import remember_columns, remembered_types
from vault_engine.lineage.model import ColumnEdge, TableColumn
from vault_engine.sql.names import column_name, in_quotes
from vault_engine.warehouse.glance import glance


class Reached(NamedTuple):
    """Downstream columns, each as `schema.table.column`."""

    certain: list[str]
    possible: list[str]
    """Those that lie beyond a step whose lineage is unknown."""


class NearbyLineage(NamedTuple):
    """The edges around some of a table's columns."""

    columns: list[str]
    chosen: list[str]
    upstream: list[ColumnEdge]
    downstream: list[ColumnEdge]


def column_graph(catalog: Catalog, only: Iterable[str] | None = None) -> ColumnGraph:
    """Does not open the warehouse. A faulty schemas.yaml only leaves more unknown."""
    schemas = {}
    with suppress(ProjectError):
        schemas = read_schemas(catalog.project)
    return trace_project(catalog, schemas, only)


def surroundings(catalog: Catalog, table: str, column: str = "") -> NearbyLineage:
    """One step each way from all the table's columns, or every step from one of them."""
    near = {job.name for job in catalog.jobs.values() if table in job.tables}
    graph = column_graph(catalog, catalog.relatives(near, upstream=False) if column else near)
    names = graph.columns_of(table)
    if not column:
        own = [TableColumn(table, name) for name in names]
        into = [edge for each in own for edge in graph.edges_into(each)]
        out = dict.fromkeys(edge for each in own for edge in graph.edges_out_of(each))
        return NearbyLineage(names, names, into, list(out))
    if column not in names:
        raise NotFound(f"{table} has no column `{column:.80}`.", suggest(column[:80], names))
    own = [TableColumn(table, column)]
    return NearbyLineage(names, [column], graph.upstream(own), graph.downstream(own))


def known_types(project: Project) -> dict[str, dict[str, str]]:
    """By table and column, as the warehouse last gave them. Does not open it."""
    return remembered_types(project)


def refresh_columns(project: Project) -> str | None:
    """Reads the warehouse's columns afresh, if that needs no waiting. If not, returns why."""
    return glance(project, lambda warehouse: remember_columns(project, warehouse))


def columns_reached(graph: ColumnGraph, table: str, columns: Iterable[str]) -> Reached:
    """The other columns whose values are made from these, which are named as they are stored."""
    context = graph.catalog.project.sql_context
    start = {TableColumn(table, column_name(in_quotes(name), context)) for name in columns}
    certain = graph.certainly_reached(start)
    possible = {edge.target for edge in graph.downstream(start)} - certain
    return Reached(sorted(map(str, certain - start)), sorted(map(str, possible)))
