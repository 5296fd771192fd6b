"""The catalog: everything that a project defines."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter

from vault_engine.catalog.fields import composed
from vault_engine.catalog.jobs import with_switches
from vault_engine.catalog.model import Batch, Graph, Job, SetupFile, Stage, Switches
from vault_engine.catalog.project import Project
from vault_engine.common.errors import Problem, ProjectError, Refusal, suggest
from vault_engine.common.graphs import reachable
from vault_engine.sql.model import Script
from vault_engine.sql.names import table_name


@dataclass(frozen=True, eq=False)
class Catalog:
    """A project's jobs, batches and graph, with the problems found while reading them."""

    project: Project
    jobs: Mapping[str, Job]
    """Every job comes after those that it waits for."""
    batches: Mapping[str, Batch]
    graph: Graph
    entities: Mapping[str, str | None]
    """Tables that others load, with the topic that announces each."""
    setup: tuple[SetupFile, ...]
    problems: tuple[Problem, ...]
    unresolved: tuple[Problem, ...]
    """The problems that leave the graph good enough to show."""
    scripts: Mapping[str, Script] = field(default_factory=dict, repr=False)
    """By their key in the cache, for the next reading of the project."""

    def require_valid(self) -> "Catalog":
        if self.problems:
            raise ProjectError(self.problems)
        return self

    def is_tracked(self, table: str) -> bool:
        """Whether a job writes the table or `entities` lists it, so that readers wait for it."""
        return table in self.graph.writers or table in self.entities

    @cached_property
    def untracked(self) -> list[str]:
        return sorted(table for table in self.graph.readers if not self.is_tracked(table))

    @cached_property
    def jobs_by_batch(self) -> Mapping[str, list[Job]]:
        found: dict[str, list[Job]] = {name: [] for name in self.batches}
        for job in self.jobs.values():
            found[job.batch].append(job)
        return found

    def stage_of(self, job: Job) -> Stage:
        return self.batches[job.batch].stages[job.stage]

    def batch(self, name: str) -> Batch:
        if name not in self.batches:
            raise Refusal(f"There is no batch `{name}`.", suggest(name, self.batches))
        return self.batches[name]

    def find_jobs(self, text: str) -> list[Job]:
        """A job by its name or file, or the writers of a table."""
        if text in self.jobs:
            return [self.jobs[text]]
        for spelling in (attrgetter("name"), attrgetter("file")):
            if found := [j for j in self.jobs.values() if composed(spelling(j)) == composed(text)]:
                return found
        try:
            writers = self.graph.writers.get(table_name(text, self.project.sql_context))
        except ValueError:
            writers = None
        if not writers:
            hint = suggest(text, [*self.jobs, *self.graph.writers])
            raise Refusal(f"There is no job or target table `{text}`.", hint)
        return [self.jobs[name] for name in writers]

    def find_job(self, text: str) -> Job:
        jobs = self.find_jobs(text)
        if len(jobs) > 1:
            names = ", ".join(job.name for job in jobs)
            raise Refusal(f"`{text}` stands for several jobs.", f"Name one: {names}.")
        return jobs[0]

    def relatives(self, names: Iterable[str], *, upstream: bool) -> set[str]:
        """The named jobs and all their ancestors, or all their descendants."""
        if upstream:
            return reachable(names, lambda name: (edge.parent for edge in self.graph.parents[name]))
        return reachable(names, lambda name: (edge.child for edge in self.graph.children[name]))

    def switched(self, switches: Switches) -> "Catalog":
        """This catalog with the operators' switches applied."""
        names = (switches.jobs.keys() | switches.statements.keys()) & self.jobs.keys()
        if switches.streams:
            names |= {name for name, job in self.jobs.items() if job.reads & switches.streams}
        if not names:
            return self
        jobs = dict(self.jobs)
        for name in names:
            jobs[name] = with_switches(jobs[name], self.batches[jobs[name].batch], switches)
        return replace(self, jobs=jobs)
