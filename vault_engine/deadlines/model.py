"""What a forecast says. Instants are seconds since the epoch."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from vault_engine.common.clock import iso
from vault_engine.planner.state import context_columns

KPI, SLA = "kpi", "sla"

Place = tuple[str, str | None, str]
"""A job's name, a business date and a context."""


class Health(StrEnum):
    """From worst to best."""

    MISSED = "MISSED"
    AT_RISK = "AT_RISK"
    PENDING = "PENDING"
    MET = "MET"


class JobForecast(NamedTuple):
    """One unfinished job on one date. It has either times or a reason."""

    job: str
    batch: str
    business_date: str | None
    context: str
    start: float | None = None
    end: float | None = None
    earliest: float | None = None
    latest: float | None = None
    """With `earliest`, the range of `end`."""
    running: bool = False
    reason: str = ""
    fix: str = ""
    missed: bool = False
    """It will not run for this date at all."""
    awaited: str = ""
    awaited_at: float | None = None
    """The last file, flag or message that it still needs, and when that is expected."""


class Verdict(NamedTuple):
    """How a KPI or an SLA stands for one date."""

    kind: str
    name: str
    occasion: str
    """The business date; without a calendar, a name for the request or the schedule's tick."""
    business_date: str | None
    due: float
    status: Health
    reason: str
    fix: str = ""
    cause: str = ""
    """What holds the work of a risk, or held that of a miss, if that was seen."""
    deadline: float | None = None
    started_at: float | None = None
    finished_at: float | None = None
    eta: float | None = None
    earliest: float | None = None
    latest: float | None = None
    settled: bool = False
    """Nothing that happens later can change it."""
    rule: str = ""
    """A digest of the definition by which it was judged."""
    position: int = 0
    """Its place in the feed of changes; 0 until it is stored."""


class AreaState(NamedTuple):
    name: str
    business_date: str | None
    due: float
    ready: bool
    ready_at: float | None = None
    eta: float | None = None
    earliest: float | None = None
    latest: float | None = None
    reason: str = ""
    fix: str = ""


@dataclass(frozen=True)
class Outlook:
    """Each list is by name, oldest date first; jobs are in the order in which they start."""

    made_at: float
    revision: int
    """Of the ledger's state."""
    jobs: list[JobForecast]
    kpis: list[Verdict]
    slas: list[Verdict]
    business_areas: list[AreaState]

    def as_json(self) -> dict[str, Any]:
        return {
            "made_at": iso(self.made_at),
            "kpis": [*map(_as_json, self.kpis)],
            "slas": [*map(_as_json, self.slas)],
            "business_areas": [*map(_as_json, self.business_areas)],
            "jobs": [_as_json(j) | {"context": context_columns(j.context)} for j in self.jobs],
        }


_INTERNAL = {"kind", "occasion", "cause", "settled", "rule", "position"}
_INSTANTS = {"due", "deadline", "start", "end", "eta", "earliest", "latest"}


def _as_json(row: JobForecast | Verdict | AreaState) -> dict[str, Any]:
    return {
        name: iso(value) if name in _INSTANTS or name.endswith("_at") else value
        for name, value in row._asdict().items()
        if name not in _INTERNAL
    }


def local_time(instant: float, zone: ZoneInfo) -> str:
    return f"{datetime.fromtimestamp(instant, zone):%Y-%m-%d %H:%M %Z}"
