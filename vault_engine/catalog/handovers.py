"""Finds what jobs pass to each other outside the warehouse's tables.

That is a file whose path both spell out, or whatever a command or a Python function leaves for the
jobs that follow it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache

from vault_engine.catalog.model import Batch, Edge, Handover, Job, Link, Source
from vault_engine.catalog.paths import JobPaths, is_shared, may_be_read_as, names_a_date
from vault_engine.catalog.python_files import FILLED_IN
from vault_engine.common.graphs import reachable

Jobs = Mapping[str, Job]


def with_implied_sources(
    jobs: Jobs, batches: Mapping[str, Batch], ordering: Iterable[Edge]
) -> dict[str, Job]:
    """A dated command without `sources` may read the tables of the jobs that it follows."""
    earlier = _followers(ordering, backwards=True)
    writers: dict[str, set[str]] = defaultdict(set)
    needed: dict[str, list[bool]] = defaultdict(list)
    for job in jobs.values():
        for table in job.targets:
            writers[table].add(job.name)
        for table, source in job.sources.items():
            needed[table].append(source.required and job.settings.dependency_logic != "or")
    found = dict(jobs)
    for job in jobs.values():
        if job.command and job.settings.sources is None and batches[job.batch].calendar:
            before = _joined(job.name, earlier)
            tables = {t for name in before if not jobs[name].command for t in jobs[name].targets}
            sources = {
                table: Source(required=any(needed.get(table, [True])))
                for table in sorted(tables)
                if writers[table] <= before
            }
            found[job.name] = replace(job, sources=sources) if sources else job
    return found


def file_links(
    jobs: Jobs, batches: Mapping[str, Batch], paths: JobPaths, edges: Iterable[Edge]
) -> tuple[list[Edge], list[Handover]]:
    """A reader that `edges` or stages put before a writer reads the file of the date before."""
    writers: dict[str, list[Job]] = defaultdict(list)
    for job in jobs.values():
        for path in dict.fromkeys(paths.written_by(job)):
            writers[path].append(job)
    if not writers:
        return [], []
    parents = defaultdict(list)
    for edge in edges:
        parents[edge.child].append(edge.parent)
    reads = {
        name: found
        for name, job in jobs.items()
        if (found := paths.read_by(job) or paths.named_by(job))
    }
    links, handovers = [], []
    for path, its_writers in writers.items():
        readers = {
            name: [p for p in each if may_be_read_as(path, p)] for name, each in reads.items()
        }
        for name in filter(readers.get, readers):
            reader, lags = jobs[name], True
            for writer in its_writers:
                earlier_stage = reader.batch == writer.batch and reader.stage < writer.stage
                if not earlier_stage and name not in reachable([writer.name], parents.__getitem__):
                    links.append(Edge(writer.name, name, Link.FILE, path))
                    parents[name].append(writer.name)
                    lags = False
            if lags and reader.runs_code:
                continue  # It may as well be clearing the way.
            dated = names_a_date(path)
            one_file = all(names_a_date(each) or FILLED_IN in each for each in readers[name])
            piles_up = dated and not reader.load and not one_file
            for batch in dict.fromkeys(writer.batch for writer in its_writers):
                handovers.append(
                    Handover(
                        path,
                        tuple(writer.name for writer in its_writers if writer.batch == batch),
                        (name,),
                        is_shared([path], batches[batch]),
                        overwritten=not dated and not _appends(reader),
                        irreversible=lags or piles_up,
                    )
                )
    return links, handovers


def unseen_handovers(
    jobs: Jobs, batches: Mapping[str, Batch], paths: JobPaths, edges: Iterable[Edge]
) -> Iterator[Handover]:
    """Nobody knows what a command writes, so a job that follows one may depend on any of it.

    Nor what one reads, so it may depend on any file that the jobs before it write. A Python job is
    like a command in both, and an extract in the second.
    """
    has_outsiders = any(job.command or job.producer for job in jobs.values())
    exporters = {
        job.name
        for job in jobs.values()
        if has_outsiders and not all(map(names_a_date, paths.written_by(job)))
    }
    opaque = [j for j in jobs.values() if j.runs_code or j.unresolved or j.name in exporters]
    edges = list(edges) if opaque else []
    later = _followers(edges, backwards=False)
    read_by, named_by = cache(paths.read_by), cache(paths.named_by)
    written = {table for job in jobs.values() for table in job.targets}
    readers = defaultdict(set)
    for edge in edges:
        readers[edge.parent].add(edge.child)
    stages = defaultdict(list)
    for job in jobs.values():
        if opaque and batches[job.batch].staged and not all(map(names_a_date, read_by(job))):
            stages[job.batch, job.stage].append(job.name)
    for job in opaque:
        batch, ordered = batches[job.batch], _joined(job.name, later)
        staged = (names for at, names in stages.items() if _follows(batches, *at, job))
        kinds: dict[tuple[bool, bool], list[str]] = defaultdict(list)
        for name in sorted(ordered.union(readers[job.name], *staged if job.runs_code else ())):
            other = jobs[name]
            if not (job.runs_code or job.unresolved):
                if (other.command or other.producer) and name in ordered:
                    kinds[any(is_shared([p], batch) for p in paths.written_by(job)), True].append(
                        name
                    )
                continue
            files = read_by(other) if job.runs_code else []
            fixed = [path for path in files if not names_a_date(path)]
            outsider = other.command or other.producer
            blind = outsider or other.unresolved or other.sources.keys() - written
            by_table = set(job.targets) & {*other.sources} and not (
                job.producer and set(named_by(job)) & set(named_by(other))
            )
            if name in ordered and blind and not (other.load or by_table):
                words = job.command or named_by(job)
                kinds[job.runs_code and is_shared(words, batch), True].append(name)
            elif fixed or (files and name in ordered):
                shared = any(is_shared([path], batch) for path in files)
                kinds[shared, bool(fixed) and not _appends(other)].append(name)
        for (shared, overwritten), names in kinds.items():
            yield Handover(f"the output of {job.name}", (job.name,), (*names,), shared, overwritten)


def _appends(job: Job) -> bool:
    return job.filling is not None and job.filling.mode == "append"


def _follows(batches: Mapping[str, Batch], batch: str, stage: int, job: Job) -> bool:
    if batch == job.batch:
        return stage > job.stage
    after = (place for each in batches[batch].stages[: stage + 1] for place in each.after)
    return any(name == job.batch and last >= job.stage for name, last in after)


def _followers(edges: Iterable[Edge], *, backwards: bool) -> dict[tuple[str, Link], list[str]]:
    found = defaultdict(list)
    for edge in edges:
        first, then = (edge.child, edge.parent) if backwards else (edge.parent, edge.child)
        found[first, edge.link].append(then)
    return found


def _joined(name: str, followers: Mapping[tuple[str, Link], list[str]]) -> set[str]:
    """`order` joins a job to every other level, and `after` only to those that it names."""
    levels = reachable([name], lambda each: followers.get((each, Link.ORDER), ()))
    return levels.union(followers.get((name, Link.AFTER), ())) - {name}
