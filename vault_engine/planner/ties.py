"""What can hold one job back, sifted once from the catalog so that the rules skip the rest."""

from typing import NamedTuple

from vault_engine.catalog.model import Edge, Job, Link
from vault_engine.planner.shapes import Shapes, TableShape


class Ties(NamedTuple):
    needs: list[tuple[str, str]]
    """The sources from its own batch that it cannot do without, each with a writer."""
    ordered_after: list[Edge]
    """Its parents other than by a source."""
    fellow_writers: list[tuple[TableShape, Job]]
    """Those whose earlier dates must be written before its own."""
    followers: list[tuple[TableShape | None, Job]]
    """Those that must have done their earlier dates first; with no table, by `order` or `after`."""
    loads_beside: list[str]
    """The loads among its parents and children, whose files count otherwise once it has run."""
    carried: frozenset[str]
    """The carried tables that it writes."""
    takes_turns: bool
    """It writes a table that its batch's contexts share."""
    sees_other_dates: list[TableShape]
    """The tables in which it would see the rows of later dates, were they there."""
    keeps_to_its_date: bool
    """Its turn is all that it needs: in any order of dates, no table has to go back for it."""


class TiesByJob(dict[Job, Ties]):
    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes

    def __missing__(self, job: Job) -> Ties:
        self[job] = found = _ties(self._shapes, job)
        return found


def _ties(shapes: Shapes, job: Job) -> Ties:
    graph, jobs = shapes.catalog.graph, shapes.catalog.jobs
    written, taken = [*shapes.targets(job), *shapes.left_by(job)], shapes.taken_by(job)
    shared_with = [*written, *(shapes.lagged(job) if job.ignored else ()), *taken]
    ordered = (edge for edge in graph.children[job.name] if edge.link in (Link.ORDER, Link.AFTER))
    near = [
        *(e.parent for e in graph.parents[job.name]),
        *(e.child for e in graph.children[job.name]),
    ]
    mixed = [table for table in shapes.looked_at(job) if not table.keeps_dates_apart(job)]
    required = shapes.required(job) if job.settings.dependency_logic != "or" else []
    return Ties(
        [(t, w) for t in required for w in graph.writers.get(t, ()) if jobs[w].batch == job.batch],
        [edge for edge in graph.parents[job.name] if edge.link is not Link.SOURCE],
        [
            (table, writer)
            for table in shared_with
            for writer in table.writers
            # Within one context, its lane keeps its own dates in order.
            if table.batch.name == job.batch and (table.shared or writer is not job)
        ],
        [
            *((None, jobs[edge.child]) for edge in ordered),
            *(
                (t, reader)
                for t in written
                for reader in t.readers
                if not t.keeps_dates_apart(reader)
            ),
        ],
        [name for name in near if jobs[name].load],
        frozenset(table.name for table in shapes.written(job) if table.carried),
        any(job in table.writers for table in shapes.shared_tables.get(job.batch, ())),
        mixed,
        not (mixed or taken or shapes.left_by(job) or shapes.runs_only_once(job))
        and all(table.by_date and table.all_writers[-1] is job for table in shapes.written(job)),
    )
