"""A project's definitions, checked and frozen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from itertools import product
from typing import Any
from zoneinfo import ZoneInfo

import xxhash

from vault_engine.catalog.batch_settings import BatchSettings
from vault_engine.catalog.calendars import Calendar, time_zone
from vault_engine.catalog.fields import composed
from vault_engine.catalog.job_settings import JobSettings
from vault_engine.catalog.load_settings import LoadSettings
from vault_engine.catalog.producer_settings import ProducerSettings
from vault_engine.catalog.ticks import CronTicks
from vault_engine.sql.model import DateColumns, DateFilter, Statement, Traits

DATE_PLACEHOLDERS = frozenset(
    {"business_date", "previous_business_date", "period_start", "period_end"}
)


class JobKind(StrEnum):
    SQL = "sql"
    LOAD = "load"
    COMMAND = "command"
    EXTRACT = "extract"
    PYTHON = "python"


@dataclass(frozen=True, slots=True)
class Source:
    """How a job depends on a table that it reads."""

    required: bool = True
    filter: DateFilter = DateFilter.NONE
    """The strongest that the job puts on any column."""
    date_columns: DateColumns = ()


@dataclass(frozen=True, eq=False)
class Job:
    """A SQL script, load, command, extract or function, with all that is known before it runs."""

    name: str
    file: str
    line: int
    kind: JobKind
    group: str
    batch: str
    stage: int
    """Its stage's position in the batch."""
    settings: JobSettings
    targets: tuple[str, ...]
    sources: Mapping[str, Source]
    traits: Traits
    fingerprint: str
    """Changes with what it runs, but not with comments, spacing or switches."""
    statements: tuple[Statement, ...] = ()
    scratch: frozenset[str] = frozenset()
    """Tables that it writes and that are not its targets."""
    ignored: frozenset[str] = frozenset()
    """Tables that it reads, and that its `sources` say not to wait for."""
    load: LoadSettings | None = None
    command: tuple[str, ...] = ()
    producer: ProducerSettings | None = None
    """Set for an extract job or a Python job."""
    dated_file: bool = False
    """It loads a path that names the business date."""
    calendar: Calendar | None = None
    """Its batch's, against which its `days` are read."""
    only_views: bool = False
    """It has targets, and all of them are views."""

    @property
    def area(self) -> str:
        return composed(self.settings.area or self.group)

    @property
    def runs_code(self) -> bool:
        """A command or a Python function, which may read and write any file."""
        return bool(self.command) or self.kind is JobKind.PYTHON

    @property
    def filling(self) -> LoadSettings | ProducerSettings | None:
        """How it writes its one target, if it does so as a load does."""
        return self.load or self.producer

    @cached_property
    def tables(self) -> frozenset[str]:
        """All that it reads or writes."""
        return self.scratch.union(self.sources, self.targets, self.ignored)

    @cached_property
    def text_key(self) -> str:
        """Unlike the fingerprint, it changes with any character or switch of what is sent."""
        texts = [(statement.text, statement.enabled) for statement in self.statements]
        return xxhash.xxh3_128_hexdigest(ascii((self.fingerprint, texts)).encode())

    @property
    def reads(self) -> frozenset[str]:
        """Its sources, and all else that its statements read."""
        return frozenset(self.sources).union(*(statement.reads for statement in self.statements))

    @property
    def unresolved(self) -> list[int]:
        return [statement.number for statement in self.statements if statement.unresolved]


@dataclass(frozen=True)
class Stage:
    """A step of a batch: its jobs start once the step before has closed the date."""

    name: str
    """Empty for the one stage of a batch that declares none."""
    rerun: str = "manual"
    partial: bool = False
    stop_on_failure: bool = False
    validate_sql: str | None = None
    after: tuple[tuple[str, int], ...] = ()
    """Stages of other batches, as batch name and position."""
    paired_with: int | None = None
    """The latest stage that must close a date before this one starts the next."""


@dataclass(frozen=True, eq=False)
class Batch:
    """Jobs that run together, on one calendar or schedule, or for one event."""

    name: str
    settings: BatchSettings
    stages: tuple[Stage, ...]
    calendar: Calendar | None = None
    schedule: CronTicks | None = None
    event: str | None = None
    """Set for the batch that handles a declared event."""

    @cached_property
    def contexts(self) -> Mapping[str, Mapping[str, str]]:
        """Each context's key, `region=emea` or empty, with its columns' values."""
        columns = self.settings.context
        rows = (dict(zip(columns, values, strict=True)) for values in product(*columns.values()))
        return {",".join(f"{name}={value}" for name, value in row.items()): row for row in rows}

    @property
    def staged(self) -> bool:
        return bool(self.settings.stages)

    @property
    def zone(self) -> ZoneInfo:
        return self.calendar.zone if self.calendar else time_zone(self.settings.timezone or "UTC")


class Link(StrEnum):
    """Why one job waits for another."""

    SOURCE = "reads"
    WRITER = "writes after"
    ORDER = "has a higher order than"
    AFTER = "comes after"
    FILE = "reads a file of"


@dataclass(frozen=True, slots=True)
class Edge:
    """`child` waits for `parent`."""

    parent: str
    child: str
    link: Link
    table: str | None = None
    """For `Link.FILE`, the path."""


@dataclass(frozen=True, slots=True)
class Handover:
    """Something outside the warehouse's tables that some jobs write and others read."""

    name: str
    """A path, or a phrase such as `the output of raw/extract`."""
    writers: tuple[str, ...]
    readers: tuple[str, ...]
    shared: bool
    """Every context writes to the same place."""
    overwritten: bool
    """It holds one date at a time, so a replay of a reader runs the writers again."""
    irreversible: bool = False
    """Not even that would give a reader what it saw on an old date."""


@dataclass(frozen=True)
class Graph:
    """Which jobs write and read each table, and which jobs wait for which."""

    writers: Mapping[str, tuple[str, ...]]
    """Each target's writers, in the order in which they run."""
    readers: Mapping[str, tuple[str, ...]]
    parents: Mapping[str, tuple[Edge, ...]]
    children: Mapping[str, tuple[Edge, ...]]
    rank: Mapping[str, int]
    """A position in an order that puts every job after all that it waits for, stages included."""
    handovers: tuple[Handover, ...] = ()


@dataclass(frozen=True)
class SetupFile:
    """A SQL file under setup/, which prepares the warehouse before any job runs."""

    file: str
    statements: tuple[Statement, ...]


@dataclass(frozen=True)
class Switches:
    """What operators have turned on or off, over what the definitions say."""

    jobs: Mapping[str, bool] = field(default_factory=dict)
    statements: Mapping[str, Mapping[str, Sequence[Any]]] = field(default_factory=dict)
    """By job and statement number: what `jobs.switch_record` made."""
    streams: frozenset[str] = frozenset()
    """Not a switch, but kept with them: the sources that the warehouse has said are streams."""
