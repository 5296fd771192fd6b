"""The settings in vault.yaml for deadlines and notifications."""

import re
from datetime import date, datetime, time, timedelta
from typing import Annotated, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, SecretStr, model_validator

from vault_engine.catalog.calendars import time_zone
from vault_engine.catalog.fields import Duration, Names, OneOrMany, Settings
from vault_engine.common.clock import parse_duration
from vault_engine.common.errors import BadValue

_TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?(?:\s*\+\s*(\d{1,3})d)?")
_LONGEST_DELAY = 1000 * 86400


def deadline_after(due: float, spelled: str, zone: ZoneInfo) -> float:
    """The instant that `06:00`, `06:00+2d` or `45m` means for a date that fell due at `due`."""
    found = _TIME_OF_DAY.fullmatch(spelled)
    if found is None:
        return due + parse_duration(spelled)
    hour, minute, second, days = (int(part or 0) for part in found.groups())
    clock, day = time(hour, minute, second), datetime.fromtimestamp(due, zone).date()
    while _instants(day, clock, zone)[-1] <= due:
        day += timedelta(days=1)
    return next(at for at in _instants(day + timedelta(days=days), clock, zone) if at > due)


def _instants(day: date, clock: time, zone: ZoneInfo) -> list[float]:
    """Two if clocks go back over that time. If they jump over it, the moment of the jump."""
    first, second = (datetime.combine(day, clock.replace(fold=n), zone).timestamp() for n in (0, 1))
    if first <= second:
        return [first, second]
    offset = datetime.fromtimestamp(first, zone).utcoffset()
    minutes = range(int(second) // 60 * 60, int(first) + 1, 60)
    return [next(at for at in minutes if datetime.fromtimestamp(at, zone).utcoffset() == offset)]


def checked_deadline(text: str) -> str:
    spelled = text.strip()
    try:
        if _TIME_OF_DAY.fullmatch(spelled) or 0 < parse_duration(spelled) <= _LONGEST_DELAY:
            return spelled
    except ValueError:
        pass
    raise BadValue(
        f"`{text}` is not a time.",
        "Write 06:00 on a 24-hour clock, 06:00+2d for two days later, "
        "or 45m for that long after the date is due.",
    )


def _zone(name: str) -> str:
    return time_zone(name).key


def _endpoint(url: SecretStr) -> SecretStr:
    if not re.match(r"\s*(\Z|[A-Za-z0-9]+://)", url.get_secret_value()):
        raise BadValue("This entry is not a URL.", "Give an Apprise URL, such as slack://TOKENS.")
    return url


Deadline = Annotated[str, AfterValidator(checked_deadline)]
SomeNames = Annotated[Names, Field(min_length=1)]


class JobSetSettings(Settings):
    jobs: SomeNames
    """Names or target tables."""
    context: dict[str, str] = {}
    """Only these context values; by default, all."""
    description: str | None = None


class KpiSettings(JobSetSettings):
    finish_by: Deadline | None = None
    start_by: Deadline | None = None
    max_duration: Duration | None = None
    min_duration: Duration | None = None
    timezone: Annotated[str, AfterValidator(_zone)] | None = None
    """By default, its batch's."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        shortest, longest = self.min_duration, self.max_duration
        if shortest is not None and longest is not None and shortest > longest:
            raise BadValue("`min_duration` is longer than `max_duration`.", "Swap or correct them.")
        return self


class SlaSettings(Settings):
    kpis: SomeNames
    description: str | None = None


class DeadlineSettings(Settings):
    """Its fields stand at the top level of vault.yaml."""

    kpis: dict[str, KpiSettings] = {}
    slas: dict[str, SlaSettings] = {}
    business_areas: dict[str, JobSetSettings] = {}
    notify: Annotated[tuple[Annotated[SecretStr, AfterValidator(_endpoint)], ...], OneOrMany] = ()
