"""Finds, before anything runs, the waits that could never end and the dates that would be mixed."""

from collections.abc import Iterator
from functools import cache
from itertools import islice

from vault_engine.catalog.calendars import Calendar
from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.model import Batch, Edge, Job, Link
from vault_engine.catalog.paths import JobPaths, names_a_date
from vault_engine.common.errors import Problem
from vault_engine.common.graphs import reachable
from vault_engine.sql.model import DateFilter

_PERIODS_TRIED = 8


def wait_problems(catalog: Catalog) -> Iterator[Problem]:
    if len(catalog.batches) > 1:
        yield from _undated_between(catalog)
        yield from _longer_period_between(catalog)


def wait_warnings(catalog: Catalog) -> Iterator[Problem]:
    """These may be meant, or concern only some dates or contexts, which an operator can skip."""
    yield from _unjoined_commands(catalog)
    why_uncovered = cache(_why_uncovered)
    for edge in _crossings(catalog):
        parent, child = catalog.jobs[edge.parent], catalog.jobs[edge.child]
        found = why_uncovered(catalog.batches[child.batch], catalog.batches[parent.batch])
        if found and _is_firm(catalog, edge) and child.settings.give_up_after is None:
            message = f"{child.name} would wait for {parent.name} for ever {found[0]}."
            yield Problem(child.file, child.line, message, found[1])


def _unjoined_commands(catalog: Catalog) -> Iterator[Problem]:
    paths = JobPaths(catalog.project, {})
    readers = (job for job in catalog.jobs.values() if job.filling)
    loads = {path: job for job in readers for path in paths.read_by(job)}
    for command in (job for job in catalog.jobs.values() if job.runs_code):
        for path in loads.keys() & paths.named_by(command):
            load, names = loads[path], [command.name]
            joined = catalog.relatives(names, upstream=True) | catalog.relatives(
                names, upstream=False
            )
            apart = load.batch == command.batch and load.stage != command.stage
            if load.name not in joined and not apart and not names_a_date(path):
                message = f"{command.name} names {path}, which {load.name} loads without waiting."
                fix = f"If it writes that file, give the {load.kind} `after: {command.name}`."
                yield Problem(load.file, load.line, message, fix)


def _why_uncovered(mine: Batch, theirs: Batch) -> tuple[str, str] | None:
    if not (mine.calendar and theirs.calendar):
        return None
    for column, values in mine.settings.context.items():
        if lacking := [v for v in values if v not in theirs.settings.context.get(column, values)]:
            where = f"in the context {column}={lacking[0]}, which `{theirs.name}` does not have"
            return where, "Add it there, or make the source `optional`."
    fix = "Give both calendars the same dates, or make the source `optional`."
    first, other = next(mine.calendar.periods(), None), next(theirs.calendar.periods(), None)
    if first and other and first.end <= other.start:
        return f"on {first.key}, before the calendar of `{theirs.name}` starts", fix
    if end := theirs.calendar.settings.end:
        last = max(
            (p.end for p in theirs.calendar.periods(theirs.calendar.moment(end).timestamp())),
            default=None,
        )
        if last and (beyond := next(mine.calendar.periods(last), None)):
            return f"from {beyond.key} on, after the calendar of `{theirs.name}` ends", fix
    return None


def _crossings(catalog: Catalog) -> Iterator[Edge]:
    for name, edges in catalog.graph.parents.items():
        yield from (e for e in edges if catalog.jobs[e.parent].batch != catalog.jobs[name].batch)


def _is_firm(catalog: Catalog, edge: Edge) -> bool:
    child = catalog.jobs[edge.child]
    source = child.sources.get(edge.table or "") if edge.link is Link.SOURCE else None
    return source is None or (source.required and child.settings.dependency_logic != "or")


def _undated_between(catalog: Catalog) -> Iterator[Problem]:
    """Such a job has one state for all dates, so a catch-up would give each date the last one's."""
    jobs, batches = catalog.jobs, catalog.batches

    def undated(name: str) -> bool:
        return not (batches[jobs[name].batch].calendar or batches[jobs[name].batch].event)

    def feeders(name: str) -> list[str]:
        # A view holds no rows, and its readers wait for the tables under it.
        edges = catalog.graph.parents[name] if undated(name) and not jobs[name].only_views else ()
        return [edge.parent for edge in edges if edge.link is not Link.ORDER]

    for edge in _crossings(catalog):
        between, reader = jobs[edge.parent], jobs[edge.child]
        if not (undated(between.name) and reader.calendar):
            continue
        if dated := sorted(n for n in reachable([between.name], feeders) if jobs[n].calendar):
            ignore = f", or mark {edge.table} `ignore` in the `sources` of {reader.name}"
            yield Problem(
                between.file,
                between.line,
                f"{between.name} has no calendar, but stands between {dated[0]} and {reader.name}, "
                "which have one. In a catch-up, every date would get the last one's rows.",
                f"Move the group `{between.group}` to the batch `{reader.batch}`"
                f"{ignore if edge.link is Link.SOURCE else ''}.",
            )


def _longer_period_between(catalog: Catalog) -> Iterator[Problem]:
    """A job needs a whole month of another, which may not leave a day until the job has done it."""
    jobs, graph, spans = catalog.jobs, catalog.graph, cache(_spans_several)

    def firm_parents(name: str) -> list[str]:
        edges = graph.parents[name] if jobs[name].calendar else ()
        return [edge.parent for edge in edges if _is_firm(catalog, edge)]

    def firm_children(name: str) -> list[str]:
        edges = graph.children[name] if jobs[name].calendar else ()
        return [edge.child for edge in edges if _is_firm(catalog, edge)]

    def is_longer(edge: Edge) -> bool:
        long, short = jobs[edge.parent].calendar, jobs[edge.child].calendar
        return bool(long and short and _is_firm(catalog, edge) and spans(long, short))

    for name in sorted({edge.parent for edge in _crossings(catalog) if is_longer(edge)}):
        long, before = jobs[name], reachable([name], firm_parents)
        for reader in (jobs[each] for each in sorted(reachable([name], firm_children))):
            for edge in graph.parents[reader.name]:
                first = jobs[edge.parent]
                same_step = first.calendar and not spans(reader.calendar, first.calendar)
                if (
                    edge.parent in before
                    and same_step
                    and spans(long.calendar, first.calendar)
                    and _holds_back(edge, first, reader)
                ):
                    yield Problem(
                        reader.file,
                        reader.line,
                        f"{reader.name} would wait for ever: it needs {name}, which needs later "
                        f"dates of {first.name}, which may not go on until {reader.name} has run.",
                        f"Have {first.name} keep its rows by date, or mark what {name} writes "
                        "`ignore` as a source."
                        if edge.link is Link.SOURCE
                        else f"Set `run_ahead: true` on {first.name}.",
                    )


def _spans_several(long: Calendar | None, short: Calendar | None) -> bool:
    if long is None or short is None or long is short:
        return False
    start = max((period.at for period in islice(short.periods(), 1)), default=0)
    return any(
        len(list(islice(short.overlapping(period.start, period.end), 2))) > 1
        for period in islice(long.periods(start), _PERIODS_TRIED)
    )


def _holds_back(edge: Edge, parent: Job, child: Job) -> bool:
    always = child.settings.active and not child.settings.days
    if parent.settings.run_ahead or not always or child.settings.run_plan != "normal":
        return False
    if edge.link is not Link.SOURCE or edge.table is None:
        return True
    return (
        edge.table not in parent.traits.dates or child.sources[edge.table].filter is DateFilter.NONE
    )
