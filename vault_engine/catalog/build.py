"""Reads a project into a catalog, collecting every problem on the way."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from vault_engine.catalog.batches import Layout, lay_out
from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.check_rules import check_problems
from vault_engine.catalog.deadline_rules import deadline_problems
from vault_engine.catalog.drafts import JobDraft
from vault_engine.catalog.fields import composed
from vault_engine.catalog.graph import build_graph, ordering_edges
from vault_engine.catalog.handovers import with_implied_sources
from vault_engine.catalog.hub_rules import hub_problems
from vault_engine.catalog.job_files import definition_files, read_job_files
from vault_engine.catalog.job_rules import job_problems, placeholder_faults, unresolved_problems
from vault_engine.catalog.jobs import JobBuilder, with_traits
from vault_engine.catalog.model import Job, SetupFile
from vault_engine.catalog.paths import JobPaths
from vault_engine.catalog.project import Project, read_text
from vault_engine.catalog.wait_rules import wait_problems
from vault_engine.common.errors import Problem, suggest
from vault_engine.sql.cache import ScriptCache
from vault_engine.sql.consumption import (
    files_removed,
    mark_removed_files,
    mark_streams,
    streams_created,
)
from vault_engine.sql.model import Script, SqlPart
from vault_engine.sql.names import table_name


def build_catalog(
    project: Project,
    more_drafts: Iterable[JobDraft] = (),
    *,
    with_files: bool = True,
    earlier: Catalog | None = None,
) -> Catalog:
    """Reads and checks a project. Its faults are not raised, but kept in `Catalog.problems`.

    An `earlier` reading of the project saves time, and changes nothing in the result.
    """
    problems = list(project.problems)
    files = read_job_files(project.root, problems) if with_files else ()
    drafts = _by_name([*files, *more_drafts], problems)
    cache = ScriptCache(
        project.state_dir / "cache" / "sql.json", earlier.scripts if earlier else None
    )
    setup = _read_setup(project, cache, problems)
    functions = {name: reads for each in setup.values() for name, reads in each.functions.items()}
    context = replace(project.sql_context, functions=functions)
    scripts = {name: cache.read(d.parts, context) for name, d in drafts.items() if d.parts}
    layout = lay_out(project, {name: draft.group for name, draft in drafts.items()}, problems)
    problems += _gate_problems(project, layout, cache)
    cache.save()
    problems += _script_problems(scripts, drafts)

    setup_views = {name: reads for script in setup.values() for name, reads in script.views.items()}
    job_views = {name: reads for script in scripts.values() for name, reads in script.views.items()}
    only_in_setup = frozenset(setup_views.keys() - job_views.keys())
    builder = JobBuilder(project, layout, setup_views | job_views, only_in_setup, problems)
    jobs = {name: builder.build(draft, scripts.get(name)) for name, draft in drafts.items()}
    jobs = _keep_tables_that_others_read(jobs, scripts)
    if project.sql_context.dialect.stages:
        jobs = _mark_consumers(jobs, setup.values(), layout)
    for name, job in jobs.items():
        batch = layout.batches[job.batch] if layout.sound else None
        problems += job_problems(job, drafts[name], batch, project)
    problems += _reference_problems(project, jobs)

    ordering = ordering_edges(jobs, project.settings.order_scope, problems)
    jobs = with_implied_sources(jobs, layout.batches, ordering)
    views = {
        v: each.statements for each in (*setup.values(), *scripts.values()) for v in each.views
    }
    graph = build_graph(jobs, layout.batches, ordering, JobPaths(project, views), problems)
    entities = _entities(project, graph.writers, problems)
    catalog = Catalog(
        project,
        {name: jobs[name] for name in graph.rank},
        layout.batches,
        graph,
        entities,
        tuple(SetupFile(file, script.statements) for file, script in setup.items()),
        tuple(sorted(set(problems))),
        tuple(
            problem
            for name, job in jobs.items()
            for problem in unresolved_problems(job, drafts[name])
        ),
        cache.scripts,
    )
    more = [*deadline_problems(catalog), *check_problems(catalog), *hub_problems(catalog)]
    more += wait_problems(catalog) if layout.sound else ()
    return replace(catalog, problems=tuple(sorted({*problems, *more}))) if more else catalog


def _by_name(drafts: Iterable[JobDraft], problems: list[Problem]) -> dict[str, JobDraft]:
    found: dict[str, JobDraft] = {}
    for draft in drafts:
        first = found.setdefault(composed(draft.name), draft)
        if first is not draft:
            message = f"The job {draft.name} is also defined in {first.document.file}."
            problems.append(draft.document.problem((), message, "Rename or remove one."))
    return {draft.name: draft for draft in found.values()}


def _read_setup(project: Project, cache: ScriptCache, problems: list[Problem]) -> dict[str, Script]:
    scripts = {}
    for file in definition_files(project.root, "setup", (".sql",)):
        text = read_text(project.root, file, problems) or ""
        scripts[file] = script = cache.read([SqlPart(text, file)], project.sql_context)
        problems += script.problems
        for statement in script.statements:
            faults = placeholder_faults(statement.placeholders, None, project)
            problems += (Problem(file, statement.line, *fault) for fault in faults)
    return scripts


def _script_problems(
    scripts: Mapping[str, Script], drafts: Mapping[str, JobDraft]
) -> Iterator[Problem]:
    for name, script in scripts.items():
        yield from script.problems
        if not script.statements and not script.problems:
            fix = "Write some, or remove the job."
            yield drafts[name].document.problem((), f"The job {name} has no statements.", fix)


def _gate_problems(project: Project, layout: Layout, cache: ScriptCache) -> Iterator[Problem]:
    for batch in layout.batches.values():
        for index, stage in enumerate(batch.stages):
            if stage.validate_sql is None:
                continue
            line = project.document.line("batches", batch.name, "stages", index, "validate_sql")
            part = SqlPart(stage.validate_sql, project.document.file, line, counts_lines=False)
            script = cache.read([part], project.sql_context)
            yield from script.problems
            if not script.problems and (len(script.statements) != 1 or script.targets):
                yield Problem(part.file, line, "`validate_sql` is not a query.", "Give one SELECT.")
            for statement in script.statements if layout.sound else ():
                faults = placeholder_faults(statement.placeholders, batch, project)
                yield from (Problem(part.file, line, *fault) for fault in faults)


def _keep_tables_that_others_read(
    jobs: Mapping[str, Job], scripts: Mapping[str, Script]
) -> dict[str, Job]:
    """Makes a table a target if one job writes it and another reads it.

    A declared `target` replaces the inferred ones, and would otherwise hide that dependency.
    """
    read = {table for job in jobs.values() for table in job.sources}
    kept = dict(jobs)
    for name, script in scripts.items():
        job = jobs[name]
        if hidden := [table for table in script.targets if table in job.scratch and table in read]:
            kept[name] = replace(
                job, targets=(*job.targets, *hidden), scratch=job.scratch - {*hidden}
            )
    return kept


def _mark_consumers(
    jobs: Mapping[str, Job], setup: Iterable[Script], layout: Layout
) -> dict[str, Job]:
    """Tells each job which of its sources are streams, and which of its files others remove."""
    scripts = [*(each.statements for each in setup), *(job.statements for job in jobs.values())]
    streams = {name for statements in scripts for name in streams_created(statements)}
    removed = [
        (place, job.name) for job in jobs.values() for place in files_removed(job.statements)
    ]
    marked = dict(jobs)
    for name, job in jobs.items():
        removers = {place: other for place, other in removed if other != name}
        statements = mark_streams(job.statements, streams, job.sources)
        statements = mark_removed_files(statements, removers)
        if statements != job.statements:
            job = replace(job, statements=statements)
            marked[name] = with_traits(job, layout.batches[job.batch])
    return marked


def _reference_problems(project: Project, jobs: Mapping[str, Job]) -> Iterator[Problem]:
    groups = {job.group for job in jobs.values()}
    for group in project.settings.groups.keys() - groups:
        message = f"No job is in the group `{group}`."
        yield project.document.problem(("groups", group), message, suggest(group, groups))
    for job in jobs.values():
        old = jobs.get(job.settings.renamed_from or "")
        if old and (old is job or not old.settings.renamed_from):
            message = f"`renamed_from` names {job.settings.renamed_from}, which still exists."
            yield Problem(job.file, job.line, message, "Remove the old job, or the setting.")


def _entities(
    project: Project, writers: Mapping[str, tuple[str, ...]], problems: list[Problem]
) -> dict[str, str | None]:
    entities = {}
    for text, settings in project.settings.entities.items():
        path = ("entities", text)
        try:
            name = table_name(text, project.sql_context)
        except ValueError as error:
            problems.append(project.document.problem(path, str(error), ""))
            continue
        if name in writers:
            message = f"{name} is listed as loaded by others, but {writers[name][0]} writes it."
            problems.append(project.document.problem(path, message, "Remove it from `entities`."))
        entities[name] = settings.topic if settings else None
    return entities
