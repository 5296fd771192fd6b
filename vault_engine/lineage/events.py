"""Describes an attempt at a job as an OpenLineage run event."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit
from uuid import NAMESPACE_URL, uuid5

from openlineage.client import event_v2 as events
from openlineage.client import facet_v2 as facets

from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.load_urls import remote_url
from vault_engine.catalog.producer_settings import ExtractSettings
from vault_engine.catalog.project import Project, fill_variables
from vault_engine.common.errors import BadValue, VaultError
from vault_engine.common.secrets import redact
from vault_engine.ledger.check_store import CheckRow
from vault_engine.lineage.hooks import AttemptStory
from vault_engine.lineage.model import Heading
from vault_engine.lineage.scripts import defined_functions, trace_script
from vault_engine.planner.state import Attempt, Status
from vault_engine.sql.model import SqlContext
from vault_engine.sql.names import column_name, home_database, in_quotes, stored, stored_parts
from vault_engine.sql.placeholders import render_text

PRODUCER = "urn:query-vault"

_BY: dict[str, Any] = {"producer": PRODUCER}


def run_event(
    story: AttemptStory, ended: Attempt | None, findings: Sequence[CheckRow]
) -> events.RunEvent:
    """START, or with `ended` the attempt's last event."""
    project, job, run = story.catalog.project, story.work.job, story.work.batch_run
    about_run: dict[str, Any] = {}
    if run.business_date:
        about_run["nominalTime"] = facets.nominal_time_run.NominalTimeRunFacet(
            _time(run.start), _time(run.end), **_BY
        )
    if ended and ended.status is not Status.SUCCESS:
        language = "python" if job.kind == "python" else "SQL"
        about_run["errorMessage"] = facets.error_message_run.ErrorMessageRunFacet(
            redact(ended.note), language, **_BY
        )
    return events.RunEvent(
        eventType=_state(story, ended),
        eventTime=_time((ended and ended.ended_at) or story.started_at),
        run=events.Run(_run_id(story.work.execution, story.work.attempt), about_run),
        job=events.Job(_namespace(project), job.name, dict(_about_job(story))),
        inputs=[*_files(story), *_extracted(story), *_inputs(story, findings)],
        outputs=[_output(story, table, ended) for table in job.targets],
        **_BY,
    )


def lost_event(project: Project, attempt: Attempt) -> events.RunEvent:
    """The last event of an attempt whose process died. Its START has said what it was."""
    error = facets.error_message_run.ErrorMessageRunFacet(redact(attempt.note), "SQL", **_BY)
    return events.RunEvent(
        eventType=events.RunState.FAIL,
        eventTime=_time(attempt.ended_at or attempt.started_at),
        run=events.Run(_run_id(attempt.execution, attempt.id), {"errorMessage": error}),
        job=events.Job(_namespace(project), attempt.job),
        **_BY,
    )


def _run_id(execution: str, attempt: int) -> str:
    """Any process can work it out from the ledger."""
    return str(uuid5(NAMESPACE_URL, f"{PRODUCER}:{execution}:{attempt}"))


def _namespace(project: Project) -> str:
    own = project.settings.openlineage
    return (own and own.namespace) or os.environ.get("OPENLINEAGE_NAMESPACE") or project.root.name


def _state(story: AttemptStory, ended: Attempt | None) -> events.RunState:
    if ended is None:
        return events.RunState.START
    if ended.status is Status.SUCCESS:
        return events.RunState.COMPLETE
    failed = ended.status in (Status.FAILED, Status.IN_DOUBT) and not story.interrupted
    return events.RunState.FAIL if failed else events.RunState.ABORT


def _about_job(story: AttemptStory) -> Iterator[tuple[str, Any]]:
    job = story.work.job
    kind = facets.job_type_job.JobTypeJobFacet("BATCH", "QUERY_VAULT", job.kind.upper(), **_BY)
    yield "jobType", kind
    if text := job.settings.description:
        yield "documentation", facets.documentation_job.DocumentationJobFacet(redact(text), **_BY)
    sql = ";\n\n".join(statement.text for statement in job.statements if statement.enabled)
    if sql := job.producer.query if isinstance(job.producer, ExtractSettings) else sql:
        yield "sql", facets.sql_job.SQLJobFacet(redact(sql), **_BY)


def _files(story: AttemptStory) -> Iterator[events.InputDataset]:
    pattern = redact(story.work.pattern)
    if url := remote_url(pattern):
        yield events.InputDataset(f"{url.scheme}://{url.host.rpartition('@')[2]}", url.path)
    elif pattern:
        yield events.InputDataset("file", str(story.catalog.project.root / pattern))


def _extracted(story: AttemptStory) -> Iterator[events.InputDataset]:
    settings, root, values = story.work.job.producer, story.catalog.project.root, story.work.values
    if isinstance(settings, ExtractSettings):
        from vault_engine.loads.extracts.origins import datasets_read

        with suppress(VaultError, BadValue):  # The job itself fails, and says why.
            url = fill_variables(render_text(settings.extract, values), root)
            for namespace, name in datasets_read(url, root, settings.query, values):
                yield events.InputDataset(namespace, name)


def _inputs(story: AttemptStory, findings: Sequence[CheckRow]) -> Iterator[events.InputDataset]:
    """In OpenLineage, a check's result belongs to the checked table as an input."""
    job, quality = story.work.job, facets.data_quality_assertions_dataset
    checks: dict[str, list[Any]] = {table: [] for table in sorted({*job.sources, *job.ignored})}
    for finding in findings:
        if table := finding["target"] or next(iter(job.targets), None):
            passed = finding["status"] == "PASSED"
            checks.setdefault(table, []).append(quality.Assertion(finding["name"], passed))
    for table, results in checks.items():
        found: dict[str, Any] = {
            "dataQualityAssertions": quality.DataQualityAssertionsDatasetFacet(results, **_BY)
        }
        yield events.InputDataset(
            *_dataset(story.catalog.project, table), inputFacets=found if results else {}
        )


def _output(story: AttemptStory, table: str, ended: Attempt | None) -> events.OutputDataset:
    about: dict[str, Any] = {}
    counts: dict[str, Any] = {}
    if ended and table in story.columns:
        fields = (
            facets.schema_dataset.SchemaDatasetFacetFields(name, kind)
            for name, kind in story.columns[table].items()
        )
        about["schema"] = facets.schema_dataset.SchemaDatasetFacet(list(fields), **_BY)
        if lineage := dict(_column_lineage(story, table)):
            about["columnLineage"] = facets.column_lineage_dataset.ColumnLineageDatasetFacet(
                lineage, **_BY
            )
        if (rows := _rows_written(story, table, ended)) is not None:
            statistics = facets.output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet
            counts["outputStatistics"] = statistics(rowCount=rows, **_BY)
    return events.OutputDataset(
        *_dataset(story.catalog.project, table), facets=about, outputFacets=counts
    )


def _rows_written(story: AttemptStory, table: str, ended: Attempt) -> int | None:
    """Inserted and updated. None unless every count is known to be this table's."""
    statements, counts = story.work.job.statements, [ended.rows_inserted, ended.rows_updated]
    if story.log:
        latest = max(row.first_attempt for row in story.log)
        counts = []
        for row in story.log:
            if row.status != "SUCCESS" or row.first_attempt != latest:
                continue
            if row.statement > len(statements) or statements[row.statement - 1].unresolved:
                return None
            if table in (writes := statements[row.statement - 1].writes):
                counts += (row.rows_inserted, row.rows_updated) if len(writes) == 1 else (None,)
    return None if None in counts else sum(filter(None, counts))


def _column_lineage(story: AttemptStory, table: str) -> Iterator[tuple[str, Any]]:
    """OpenLineage cannot say that a source is unknown, so such a column is left out."""
    job, project, lineage = story.work.job, story.catalog.project, facets.column_lineage_dataset
    context = _context(story.catalog)
    spelled = {
        name: {column_name(in_quotes(column), context): column for column in columns}
        for name, columns in story.columns.items()
    }
    headings = {name: Heading(tuple(columns), True) for name, columns in spelled.items()}
    traced = trace_script(job.statements, context, headings, job.scratch, job.targets).get(table)
    for column, origins in traced.origins.items() if traced else ():
        if origins and None not in origins and column in spelled[table]:
            inputs = [
                lineage.InputField(
                    *_dataset(project, source),
                    spelled.get(source, {}).get(name) or stored(name, context.dialect),
                )
                for source, name in sorted(filter(None, origins))
            ]
            yield spelled[table][column], lineage.Fields(inputs)


@lru_cache(maxsize=1)
def _context(catalog: Catalog) -> SqlContext:
    context = catalog.project.sql_context
    setup = (statement for file in catalog.setup for statement in file.statements)
    return replace(context, functions=defined_functions(setup, context))


def _dataset(project: Project, table: str) -> tuple[str, str]:
    """A table's namespace and name, by OpenLineage's conventions."""
    settings, context = project.settings.warehouse, project.sql_context
    server = urlsplit(settings.url or "")
    address = f"{server.hostname or 'localhost'}:{server.port or 5432}"
    place = settings.file(project.root) or settings.account or address
    parts = [home_database(context), *stored_parts(table, context.dialect)][-3:]
    return f"{context.dialect.name}://{place}", ".".join(filter(None, parts))


def _time(instant: float) -> str:
    return datetime.fromtimestamp(instant, UTC).isoformat()
