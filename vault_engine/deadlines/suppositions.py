"""What a person supposes of the work to come, for a forecast of what would follow."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.deadline_settings import checked_deadline, deadline_after
from vault_engine.common.clock import parse_duration
from vault_engine.common.errors import BadValue, Refusal, suggest
from vault_engine.deadlines.arrivals import DAY, FILE, Span
from vault_engine.planner.state import BatchRun
from vault_engine.planner.view import ENTITY, FLAG

TAKES, SKIPPED, RESUMES = "takes", "skipped", "resumes"
LONGEST = 100 * DAY

_FACTOR = re.compile(r"(\d{1,4}(?:\.\d{1,4})?)\s*[x\N{MULTIPLICATION SIGN}]", re.IGNORECASE)


class Supposition(NamedTuple):
    kind: str
    """FILE, FLAG or ENTITY for an arrival; or TAKES, SKIPPED or RESUMES."""
    name: str
    """A job, also for the file that it loads; or a flag, or an announced table."""
    value: str = ""
    """A time, as a KPI's `finish_by` is written; or for TAKES a duration, or a factor like 2x."""


class Applied(NamedTuple):
    """Where a forecast met a supposition."""

    supposition: Supposition
    business_date: str | None
    at: float | None = None
    """The time that it came to."""
    seconds: float | None = None
    usual: float | None = None
    """For TAKES: how long the job then takes, and how long it otherwise would."""


@dataclass
class Supposing:
    """For one forecast. Each supposition holds for the first date that it can, in all contexts."""

    suppositions: Sequence[Supposition] = ()
    dates: frozenset[str] | None = None
    """If given, only these business dates count."""
    afresh: bool = False
    """The forecast is of a past night, so nothing has arrived; with no usual time it is on time."""
    applied: dict[Supposition, Applied] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._by_subject = {each[:2]: each for each in self.suppositions}

    def length(self, job: str, run: BatchRun, usual: Span) -> Span | None:
        if (found := self._for(TAKES, job, run)) is None:
            return None
        if factor := _FACTOR.fullmatch(found.value):
            length = Span(*(seconds * float(factor[1]) for seconds in usual))
        else:
            length = Span(*[parse_duration(found.value)] * 3)
        self.applied[found] = Applied(found, run.business_date, None, length.usual, usual.usual)
        return length

    def time(self, kind: str, name: str, run: BatchRun, zone: ZoneInfo, now: float) -> float | None:
        """Of an arrival or a resumption. A time that has just passed stands for now."""
        if (found := self._for(kind, name, run)) is None:
            return None
        at = now if found.value == "now" else deadline_after(run.due, found.value, zone)
        if at < now - DAY / 2:
            # Of a date that is long overdue, "04:00" can only mean the next one.
            at = deadline_after(now, found.value, zone)
        at = max(at, now)
        self.applied[found] = Applied(found, run.business_date, at)
        return at

    def skips(self, job: str, run: BatchRun) -> bool:
        if found := self._for(SKIPPED, job, run):
            self.applied[found] = Applied(found, run.business_date)
        return found is not None

    def _for(self, kind: str, name: str, run: BatchRun) -> Supposition | None:
        found = self._by_subject.get((kind, name))
        if found is None or (self.dates is not None and run.business_date not in self.dates):
            return None
        first = self.applied.get(found)
        return found if first is None or first.business_date == run.business_date else None


Verb = Literal["comes", "takes", "skip", "resumes"]


def read_suppositions(
    catalog: Catalog, typed: Iterable[tuple[Verb, str, str]]
) -> list[Supposition]:
    """From a verb, a name and a value for each. Raises Refusal."""
    found: dict[tuple[str, str], Supposition] = {}
    for verb, name, value in typed:
        try:
            new = _read(catalog, verb, name.strip(), value.strip())
        except BadValue as error:
            raise Refusal(error.cause, error.fix) from error
        if found.setdefault(new[:2], new) != new:
            raise Refusal(f"{new.name} is given twice, with different values.", "Leave one out.")
    return list(found.values())


def _read(catalog: Catalog, verb: Verb, name: str, value: str) -> Supposition:
    kind, name = _arrival(catalog, name) if verb == "comes" else ("", catalog.find_job(name).name)
    if verb == "skip":
        return Supposition(SKIPPED, name)
    if verb == "takes":
        if not (_FACTOR.fullmatch(value) or _is_duration(value)):
            cause = f"`{value:.40}` does not say how long {name} takes."
            raise Refusal(cause, "Write 2x for twice as long, or a duration such as 45m.")
        return Supposition(TAKES, name, value)
    if not value:
        raise Refusal(f"No time is given for {name}.", "Write 04:00 on a 24-hour clock, or now.")
    return Supposition(kind or RESUMES, name, value if value == "now" else checked_deadline(value))


def _is_duration(text: str) -> bool:
    try:
        return parse_duration(text) <= LONGEST
    except BadValue:
        return False


def awaited_names(catalog: Catalog) -> dict[str, str]:
    """The loads, flags and announced tables that jobs may wait for, each with its kind."""
    jobs = catalog.jobs.values()
    found = dict.fromkeys(catalog.entities, ENTITY)
    found |= {flag: FLAG for job in jobs for flag in job.settings.flags}
    return found | {job.name: FILE for job in jobs if job.load}


def _arrival(catalog: Catalog, name: str) -> tuple[str, str]:
    known = awaited_names(catalog)
    if name in known:
        return known[name], name
    loads = [job.name for job in catalog.jobs.values() if job.load and name in job.targets]
    if len(loads) != 1:
        raise Refusal(
            f"`{name:.80}` is no load, flag or announced table.", suggest(name[:80], known)
        )
    return FILE, loads[0]
