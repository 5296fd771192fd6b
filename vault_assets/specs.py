"""The catalog as Dagster asset specs."""

import re
from collections import defaultdict

import dagster as dg

from vault_assets.keys import Kind, Subject
from vault_assets.layout import Asset, Layout
from vault_assets.names import plain
from vault_assets.partitions import mapping_for
from vault_engine.app.lineage import column_graph, known_types
from vault_engine.catalog.model import Job
from vault_engine.common.secrets import redact
from vault_engine.lineage.graph import ColumnGraph
from vault_engine.sql.names import name_parts

LONGEST_SQL_SHOWN = 20_000


def asset_specs(layout: Layout, *, shown: bool = True) -> list[dg.AssetSpec]:
    """What Query Vault writes. Columns take time to trace, and matter only if it is `shown`."""
    deps, graph = _dependencies(layout), column_graph(layout.catalog) if shown else None
    types = known_types(layout.catalog.project) if shown else {}
    return [_written(layout, graph, types, each, deps[each.key]) for each in layout.assets.values()]


def external_specs(layout: Layout) -> list[dg.AssetSpec]:
    """Files, and tables that others load, unless the code location may define those itself."""
    groups = {job.load.load: job.group for job in layout.catalog.jobs.values() if job.load}
    return [
        _external(layout, subject, key, groups)
        for subject, key in layout.keys.items()
        if key not in layout.assets and subject[0] in (Kind.TABLE, Kind.FILE)
        if layout.prefix is None or not layout.is_outside(subject)
    ]


def problems_spec(layout: Layout, problems: str) -> dg.AssetSpec:
    lead = "Nothing runs until the project is mended. The graph is its last sound one."
    return dg.AssetSpec(
        [*(layout.prefix or ()), "qvault", "problems"],
        description=f"{lead}\n\n{_fenced(problems, '')}",
        group_name="broken",
    )


def _written(
    layout: Layout,
    graph: ColumnGraph | None,
    types: dict[str, dict[str, str]],
    asset: Asset,
    deps: list[dg.AssetDep],
) -> dg.AssetSpec:
    catalog, first = layout.catalog, asset.writers[0]
    kind, name = asset.subject
    facts: dict[str, object] = {
        "dagster/column_lineage": graph
        and kind is Kind.TABLE
        and _column_lineage(layout, graph, name),
        "dagster/column_schema": graph
        and kind is Kind.TABLE
        and _column_schema(graph, name, types.get(name, {})),
        "dagster/table_name": name if kind is Kind.TABLE else "",
        "jobs": ", ".join(job.name for job in asset.writers),
        "batch": asset.batch,
        "stage": catalog.stage_of(first).name,
        "area": first.area,
        "flags": ", ".join(flag for job in asset.writers for flag in job.settings.flags),
    }
    return dg.AssetSpec(
        asset.key,
        deps=deps,
        description=redact("\n\n".join(map(_describe, asset.writers))),
        metadata={label: text for label, text in facts.items() if text},
        skippable=True,
        group_name=plain(first.group),
        code_version=asset.code_version,
        kinds={"shell" if first.command else catalog.project.settings.warehouse.type},
        partitions_def=asset.partitioning.definition,
    )


def _column_schema(graph: ColumnGraph, table: str, types: dict[str, str]) -> dg.TableSchema | None:
    names = graph.columns_of(table)
    if not names or "*" in names:
        return None
    return dg.TableSchema(
        [dg.TableColumn(name_parts(name)[0], types.get(name, "")) for name in names]
    )


def _column_lineage(layout: Layout, graph: ColumnGraph, table: str) -> dg.TableColumnLineage | None:
    """Dagster cannot show that a source is unknown, so such a column is left out."""
    deps = {
        name_parts(column)[0]: [
            dg.TableColumnDep(key, name_parts(source.column)[0])
            for source in sorted(sources)
            if source != (table, column) and (key := layout.keys.get((Kind.TABLE, source.table)))
        ]
        for column, sources in graph.known_sources(table).items()
    }
    return dg.TableColumnLineage(deps) if any(deps.values()) else None


def _dependencies(layout: Layout) -> dict[dg.AssetKey, list[dg.AssetDep]]:
    readers: dict[dg.AssetKey, list[Asset]] = defaultdict(list)
    for asset in layout.assets.values():
        for source in layout.upstream[asset.key]:
            readers[layout.keys[source]].append(asset)
    found = defaultdict(list)
    for key, assets in readers.items():
        upstream, mappings = layout.assets.get(key), {}
        if upstream and upstream.partitioning.definition:
            elsewhere = {asset.partitioning for asset in assets} - {upstream.partitioning}
            mappings = dict.fromkeys(elsewhere, mapping_for(upstream.partitioning, elsewhere))
        for asset in assets:
            mapping = mappings.get(asset.partitioning)
            found[asset.key].append(dg.AssetDep(key, partition_mapping=mapping))
    return found


def _describe(job: Job) -> str:
    lead = job.settings.description or f"The job {job.name}."
    if job.load:
        return f"{lead}\n\n{_fenced(f'load: {job.load.load}', 'yaml')}"
    if job.producer:
        return f"{lead}\n\n{_fenced(job.producer.summary, 'sql' * (job.kind == 'extract'))}"
    if job.command:
        return f"{lead}\n\n{_fenced(' '.join(job.command), 'shell')}"
    sql = "\n\n".join(
        "".join([f"-- tag: {s.tag}\n" * bool(s.tag), "-- switch: off\n" * (not s.enabled), s.text])
        + ";"
        for s in job.statements
    )
    if len(sql) > LONGEST_SQL_SHOWN:
        sql = f"{sql[:LONGEST_SQL_SHOWN]}\n-- The rest is in {job.file}."
    return f"{lead}\n\n{_fenced(sql, 'sql')}"


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _external(
    layout: Layout, subject: Subject, key: dg.AssetKey, groups: dict[str, str]
) -> dg.AssetSpec:
    kind, name = subject
    if kind is Kind.FILE:
        return dg.AssetSpec(
            key, description=_fenced(name, ""), group_name=plain(groups[name]), kinds={"file"}
        )
    announced = name in layout.catalog.entities
    return dg.AssetSpec(
        key,
        description="Loaded by others, and announced by message."
        if announced
        else "No job writes this table, so it is assumed to be there.",
        group_name="outside",
        metadata={"dagster/table_name": name},
    )
