"""Facts about tables and jobs that follow from the catalog, each worked out once."""

import re
from collections import defaultdict
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.job_settings import DEFAULT_HISTORY
from vault_engine.catalog.model import Batch, Handover, Job
from vault_engine.sql.model import Clearing, DateFilter, Detail, Effect
from vault_engine.sql.names import name_parts
from vault_engine.sql.placeholders import placeholder_names

_STRENGTH = [DateFilter.NONE, DateFilter.WINDOW, DateFilter.EXACT]


class Keeping(Enum):
    """How a table's rows after a date relate to those before it."""

    WHOLE = auto()
    """They are all replaced."""
    BY_DATE = auto()
    """Each date has rows of its own, which other dates leave alone."""
    CARRIED = auto()
    """They depend on what it held before."""


@dataclass(frozen=True)
class TableShape:
    name: str
    batch: Batch
    writers: tuple[Job, ...]
    """The jobs that have it as a target, in the order in which they run."""
    all_writers: tuple[Job, ...]
    """With those whose `target` setting leaves it out."""
    readers: tuple[Job, ...]
    shared: bool
    """The batch's contexts all write to the same rows."""
    keeping: Keeping
    history: int
    """How many dates of checkpoints it keeps."""
    max_rows: int | None
    outside: bool
    """It is a command's target, and has turned out to be no table of the warehouse."""
    handover: Handover | None = None
    """Set if this stands for a file, or whatever else a job leaves for those that follow it."""
    fed: bool = False
    """It is loaded from a file that another job writes anew for each date."""
    out_of_reach: bool = False
    """Its rows cannot be copied and put back."""

    @cached_property
    def whole(self) -> bool:
        return self.keeping is Keeping.WHOLE

    @cached_property
    def by_date(self) -> bool:
        return self.keeping is Keeping.BY_DATE

    @cached_property
    def carried(self) -> bool:
        return self.keeping is Keeping.CARRIED

    @cached_property
    def timeless(self) -> bool:
        """It stands for no one date: a reference file, or files that are each appended once."""
        if len(self.all_writers) == 1 and _loads_one_reference(self.all_writers[0]):
            return not self.fed
        return all(writer.load and writer.load.mode == "append" for writer in self.all_writers)

    @cached_property
    def overwritten(self) -> bool:
        return any(writer.traits.repeatable for writer in self.writers)

    @property
    def takes_turns(self) -> bool:
        """One context would replace another's rows."""
        return self.shared and self.overwritten and not self.timeless

    @property
    def replaced_whole(self) -> bool:
        """Some writer empties it, though perhaps after reading it."""
        return any(w.traits.clears.get(self.name) is Clearing.ALL for w in self.writers)

    @cached_property
    def only_appends(self) -> bool:
        return all(writer.traits.only_appends for writer in self.all_writers)

    @cached_property
    def removable(self) -> bool:
        """Every writer has a DELETE that takes out one date's rows."""
        rows = (writer.traits.dates.get(self.name) for writer in self.all_writers)
        return not self.shared and all(each and each.columns for each in rows)

    @property
    def goes_back_by_delete(self) -> bool:
        return self.by_date and self.removable and not self.out_of_reach

    @cached_property
    def effects(self) -> list[Effect]:
        """All that its writers' statements are known to do to it."""
        statements = (s for writer in self.all_writers for s in writer.statements)
        return [e for s in statements for e in s.effects if self.name in (e.table, e.other)]

    @property
    def keeps_nothing(self) -> bool:
        """`history: 0` rules out every snapshot that can be done without."""
        return any(writer.settings.history == 0 for writer in self.all_writers)

    def contexts(self, context: str) -> Collection[str]:
        """The contexts that share the rows that `context` writes."""
        return self.batch.contexts if self.shared else (context,)

    def filter_of(self, reader: Job) -> DateFilter:
        """For a by-date table. A filter counts only on the column by which the table is kept."""
        if reader.name not in self._filters:
            self._filters[reader.name] = self._find_filter(reader)
        return self._filters[reader.name]

    @cached_property
    def _filters(self) -> dict[str, DateFilter]:
        return {}

    def _find_filter(self, reader: Job) -> DateFilter:
        source = reader.sources.get(self.name)
        if source is None or not self.removable:
            return source.filter if source else DateFilter.NONE
        kept_by = _date_columns(self.name, self.all_writers)
        filters = (how for column, how in source.date_columns if column in kept_by)
        return max(filters, key=_STRENGTH.index, default=DateFilter.NONE)

    def keeps_dates_apart(self, reader: Job) -> bool:
        return self.by_date and self.filter_of(reader) is not DateFilter.NONE

    def cleared_before(self, job: Job) -> Job | None:
        """The writer that empties the table, or the date's rows, before `job` adds to it."""
        earlier = self.writers[: self.writers.index(job)]
        return next((w for w in reversed(earlier) if self.name in w.traits.clears), None)


class Shapes:
    def __init__(
        self,
        catalog: Catalog,
        strays: Container[str] = (),
        outside: Container[str] = (),
        out_of_reach: Container[str] = (),
    ) -> None:
        """`strays` are tables that looked by-date until a job added rows of other dates."""
        self.catalog = catalog
        self._strays = strays
        self._outside = outside
        self._out_of_reach = out_of_reach
        self._tables: dict[str, TableShape] = {}
        # Not by name: work that is under way may bring a job as an earlier catalog had it.
        self._tracked: dict[Job, tuple[str, ...]] = {}
        self._targets: dict[Job, list[TableShape]] = {}
        self._sources: dict[Job, list[TableShape]] = {}
        self._written: dict[Job, list[TableShape]] = {}
        self._afresh: dict[Job, bool] = {}

    def table(self, name: str) -> TableShape:
        return self._tables.get(name) or self._tables.setdefault(name, self._describe(name))

    def targets(self, job: Job) -> list[TableShape]:
        if job not in self._targets:
            self._targets[job] = [self.table(name) for name in job.targets]
        return self._targets[job]

    def written(self, job: Job) -> list[TableShape]:
        """Its targets, and the other tables in which it carries something from date to date."""
        if job not in self._written:
            own = self.catalog.jobs.get(job.name)
            hidden = (name for name in sorted(job.scratch) if own in self._hiders.get(name, ()))
            self._written[job] = [*self.targets(job), *map(self.table, hidden)]
        return self._written[job]

    def left_by(self, job: Job) -> Sequence[TableShape]:
        """What it hands over to other jobs outside its tables."""
        return self._handovers[0].get(job.name, ())

    def taken_by(self, job: Job) -> Sequence[TableShape]:
        return self._handovers[1].get(job.name, ())

    def stand_in(self, handover: Handover) -> TableShape:
        """A handover as a table without checkpoints, so that the rules for tables serve it too."""
        jobs, rank = self.catalog.jobs, self.catalog.graph.rank
        writers = tuple(jobs[name] for name in sorted(handover.writers, key=rank.__getitem__))
        return TableShape(
            handover.name,
            self.catalog.batches[writers[0].batch],
            writers,
            writers,
            tuple(jobs[name] for name in handover.readers),
            handover.shared,
            Keeping.WHOLE if handover.overwritten else Keeping.CARRIED,
            history=0,
            max_rows=None,
            outside=True,
            handover=handover,
        )

    @cached_property
    def _handovers(self) -> tuple[dict[str, list[TableShape]], dict[str, list[TableShape]]]:
        left, taken = defaultdict(list), defaultdict(list)
        for handover in self.catalog.graph.handovers:
            shape = self.stand_in(handover)
            for name in handover.writers:
                left[name].append(shape)
            for name in handover.readers:
                taken[name].append(shape)
        return left, taken

    def may_be_view(self, name: str) -> bool:
        """If it is one, it has no rows to keep: a job defines it, or it is a command's target."""
        if name not in self.catalog.graph.writers and not self._hiders.get(name):
            return True
        table = self.table(name)
        by_commands = all(writer.command for writer in table.all_writers)
        return by_commands or any(effect.detail is Detail.VIEW for effect in table.effects)

    def written_sources(self, job: Job) -> list[TableShape]:
        if job not in self._sources:
            written = self.catalog.graph.writers
            self._sources[job] = [self.table(name) for name in job.sources if name in written]
        return self._sources[job]

    def lagged(self, job: Job) -> list[TableShape]:
        """The tables that it reads before they are written for the date, further downstream."""
        names = (name for name in job.ignored if job in self.lagging_readers.get(name, ()))
        return [self.table(name) for name in sorted(names)]

    def looked_at(self, job: Job) -> list[TableShape]:
        return self.written_sources(job) + (self.lagged(job) if job.ignored else [])

    def tracked(self, job: Job) -> tuple[str, ...]:
        if job not in self._tracked:
            self._tracked[job] = tuple(filter(self.catalog.is_tracked, job.sources))
        return self._tracked[job]

    def required(self, job: Job) -> list[str]:
        return [name for name in self.tracked(job) if job.sources[name].required]

    def is_root(self, job: Job) -> bool:
        """Without a calendar, nothing but a request starts it."""
        return not job.load and not self.required(job)

    def follows_its_inputs(self, job: Job) -> bool:
        """All that it reads is versioned, so the same versions give the same rows."""
        if job.command or job.producer or job.unresolved:
            return False
        return bool(job.load or job.sources) and len(self.tracked(job)) == len(job.sources)

    def starts_afresh(self, job: Job) -> bool:
        """It clears whatever it wrote before, so it can start from the top at any time."""
        if job not in self._afresh:
            once = job.traits.consumes or job.settings.repeatable is False
            self._afresh[job] = not once and all(
                t.by_date or (t.whole and (t.outside or t.name in job.traits.replaces))
                for t in self.written(job)
            )
        return self._afresh[job]

    def runs_only_once(self, job: Job) -> bool:
        acts_outside = bool(job.command or job.producer) or not self.written(job)
        return bool(job.traits.consumes) or (job.settings.repeatable is False and acts_outside)

    def is_dispensable(self, job: Job) -> bool:
        """A load that every reader can do without."""
        if not job.load:
            return False
        table = self.table(job.targets[0])
        return bool(table.readers) and not any(self._needs(r, table.name) for r in table.readers)

    def is_timeless(self, job: Job) -> bool:
        return bool(job.load) and self.table(job.targets[0]).timeless

    @cached_property
    def scratch_users(self) -> Mapping[str, list[Job]]:
        """For each table that some job writes without having it as a target: all its writers."""
        jobs = self.catalog.jobs.values()
        users: dict[str, list[Job]] = {name: [] for job in jobs for name in job.scratch}
        for job in jobs if users else ():
            for name in users.keys() & {*job.scratch, *job.targets}:
                users[name].append(job)
        return users

    @cached_property
    def lagging_readers(self) -> Mapping[str, list[Job]]:
        """By table: the jobs that ignore it as a source because its writer comes after them."""
        found = defaultdict(list)
        for job in (job for job in self.catalog.jobs.values() if job.ignored):
            downstream = self.catalog.relatives([job.name], upstream=False)
            for name in job.ignored:
                if not downstream.isdisjoint(self.catalog.graph.writers.get(name, ())):
                    found[name].append(job)
        return dict(found)

    @cached_property
    def shared_tables(self) -> Mapping[str, list[TableShape]]:
        """By batch: the tables in which one context would replace another's rows."""
        found: dict[str, list[TableShape]] = {}
        for name, writers in self.catalog.graph.writers.items():
            batch = self.catalog.batches[self.catalog.jobs[writers[0]].batch]
            if len(batch.contexts) > 1 and self.table(name).takes_turns:
                found.setdefault(batch.name, []).append(self.table(name))
        for shapes in self._handovers[0].values():
            for shape in (shape for shape in shapes if shape.shared):
                found.setdefault(shape.batch.name, []).append(shape)
        return found

    @cached_property
    def _hiders(self) -> Mapping[str, list[Job]]:
        """By table: the jobs that carry rows in it, though their `target` leaves it out.

        A work table that each fills anew is not among them. Nor is a log that several only add
        to and none reads, which is true as it stands.
        """
        found = {}
        for name, users in self.scratch_users.items():
            lasting = [job for job in users if name in job.traits.writes]
            read = any(name in s.reads for job in users for s in job.statements)
            is_log = len(users) > 1 and not read and all(_only_adds(job, name) for job in lasting)
            if not is_log and not all(name in job.traits.replaces for job in lasting):
                found[name] = [job for job in lasting if name in job.scratch]
        return found

    def _needs(self, reader: Job, table: str) -> bool:
        either = reader.settings.dependency_logic == "or" and len(self.required(reader)) > 1
        return reader.sources[table].required and not either

    def _describe(self, name: str) -> TableShape:
        jobs, graph = self.catalog.jobs, self.catalog.graph
        writers, everyone = tuple(jobs[job] for job in graph.writers.get(name, ())), self._all(name)
        batch = self.catalog.batches[everyone[0].batch]
        sizes = [w.settings.history_max_rows for w in everyone]
        return TableShape(
            name,
            batch,
            writers,
            everyone,
            tuple(jobs[job] for job in graph.readers.get(name, ())),
            _is_shared(batch, everyone),
            self._keeping(name),
            0 if batch.event else self._history(name),
            max(
                (size for size in sizes if size is not None),
                default=self.catalog.project.sql_context.dialect.history_max_rows,
            ),
            name in self._outside,
            fed=bool(batch.calendar)
            and any(each.whole and each.batch.calendar for each in self.taken_by(everyone[0])),
            out_of_reach=name in self._out_of_reach or _is_attached(name, everyone),
        )

    def _all(self, name: str) -> tuple[Job, ...]:
        writers = [self.catalog.jobs[job] for job in self.catalog.graph.writers.get(name, ())]
        if name in self._hiders:
            writers += self._hiders[name]
            writers.sort(key=lambda job: self.catalog.graph.rank[job.name])
        return tuple(writers)

    def _keeping(self, name: str) -> Keeping:
        writers = self._all(name)
        first, batch = writers[0], self.catalog.batches[writers[0].batch]
        if name in self._outside:
            return Keeping.WHOLE
        if self._hiders.get(name) or name in self.lagging_readers or name in self._strays:
            return Keeping.CARRIED
        if name in first.traits.replaces:
            always = first.settings.active and not first.settings.days
            always = always and first.settings.run_plan == "normal"
            return Keeping.WHOLE if always or len(writers) == 1 else Keeping.CARRIED
        if not batch.calendar or _is_shared(batch, writers):
            return Keeping.CARRIED
        if not all(name in writer.traits.dates for writer in writers):
            return Keeping.CARRIED
        if len(writers) > 1:
            reads_it = any(name in s.reads for writer in writers for s in writer.statements)
            known = all(writer.traits.dates[name].columns for writer in writers)
            if reads_it or (known and not _date_columns(name, writers)):
                return Keeping.CARRIED
        return Keeping.BY_DATE

    def _history(self, name: str) -> int:
        writers, keeping = self._all(name), self._keeping(name)
        if given := [w.settings.history for w in writers if w.settings.history is not None]:
            return max(given)
        # Rebuilding this table would run its job again, and so give a carried one new keys.
        beside_carried = keeping is Keeping.WHOLE and any(
            self._keeping(other) is Keeping.CARRIED for w in writers for other in w.targets
        )
        wanted = keeping is Keeping.CARRIED or beside_carried or name in self._outside
        return DEFAULT_HISTORY if wanted else 0


def _is_shared(batch: Batch, writers: tuple[Job, ...]) -> bool:
    return len(batch.contexts) > 1 and not all(writer.traits.by_context for writer in writers)


def _is_attached(table: str, writers: tuple[Job, ...]) -> bool:
    """Whether it is in a database that only its job has open, under an alias or its file's name."""
    texts = [s.text for writer in writers for s in writer.statements if s.verb == "ATTACH"]
    first = re.escape(name_parts(table)[0]) if texts else ""
    named = rf"""\bAS\s+"?{first}\b|['/]{first}\.\w+'(?!\s*AS\b)"""
    return any(re.search(named, text, re.IGNORECASE) for text in texts)


def _date_columns(table: str, writers: tuple[Job, ...]) -> set[str]:
    return set.intersection(*({*writer.traits.dates[table].columns} for writer in writers))


def _only_adds(job: Job, table: str) -> bool:
    return all(s.verb in ("INSERT", "CREATE") for s in job.statements if table in s.writes)


def _loads_one_reference(job: Job) -> bool:
    if job.load is None or job.load.mode != "replace":
        return False
    return all(name.startswith("params.") for name in placeholder_names(job.load.load))
