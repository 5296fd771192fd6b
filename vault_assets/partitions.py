"""A batch's business dates and contexts as Dagster partitions."""

import re
import warnings
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from itertools import islice

import dagster as dg

from vault_assets.keys import context_labels, window_key
from vault_engine.catalog.calendars import Calendar
from vault_engine.catalog.jobs import digest
from vault_engine.catalog.model import Batch

DATE, CONTEXT = "business_date", "context"
MOST_LISTED_DATES = 10_000
YEARS_OF_HOLIDAYS_AHEAD = 2
PERIODS_COMPARED = 8

Place = tuple[str | None, str]
"""A business date and a context, as the ledger has them."""


class Partitioning:
    def __init__(self, batch: Batch, name: str, now: float) -> None:
        self.dates = _dates(batch.calendar, name, now) if batch.calendar else None
        self._labels = context_labels(batch)
        self._contexts = {label: key for key, label in self._labels.items()}
        contexts = dg.StaticPartitionsDefinition(list(self._contexts)) if self._labels else None
        self.definition: dg.PartitionsDefinition | None = (
            dg.MultiPartitionsDefinition({DATE: self.dates, CONTEXT: contexts})
            if self.dates and contexts
            else self.dates or contexts
        )

    def date_key(self, business_date: str | None) -> str | None:
        if business_date and isinstance(self.dates, dg.TimeWindowPartitionsDefinition):
            return window_key(business_date)
        return business_date if self.dates else None

    def key(self, business_date: str | None, context: str) -> str | None:
        day, label = self.date_key(business_date), self._labels.get(context)
        return dg.MultiPartitionKey({DATE: day, CONTEXT: label}) if day and label else day or label

    def place(self, key: str) -> Place:
        """Raises KeyError for a context that the batch does not have."""
        if not self.dates:
            return None, self._contexts[key]
        day, _, label = key.partition("|")
        context = self._contexts[label] if self._contexts else ""
        return re.sub(r"(T.*[+-]\d\d)(\d\d)$", r"\1:\2", day), context

    def register(self, instance: dg.DagsterInstance, business_dates: Iterable[str]) -> None:
        """Dagster learns the dates of a calendar that it cannot compute as they are opened."""
        if isinstance(self.dates, dg.DynamicPartitionsDefinition) and self.dates.name:
            instance.add_dynamic_partitions(self.dates.name, list(business_dates))


def mapping_for(upstream: Partitioning, readers: Iterable[Partitioning]) -> dg.PartitionMapping:
    """For those that read a table from other partitions. Dagster allows a table only one."""
    theirs = upstream.definition
    if isinstance(theirs, dg.TimeWindowPartitionsDefinition) and all(
        isinstance(reader.definition, dg.TimeWindowPartitionsDefinition)
        and reader.definition.timezone == theirs.timezone
        for reader in readers
    ):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*allow_nonexistent_upstream_partitions")
            return dg.TimeWindowPartitionMapping(allow_nonexistent_upstream_partitions=True)
    return dg.AllPartitionMapping()


def _dates(calendar: Calendar, name: str, now: float) -> dg.PartitionsDefinition:
    if windows := _time_windows(calendar, now):
        return windows
    if calendar.last < float("inf"):
        keys = [period.key for period in islice(calendar.periods(), MOST_LISTED_DATES + 1)]
        if len(keys) <= MOST_LISTED_DATES:
            return dg.StaticPartitionsDefinition(keys)
    settings = calendar.settings
    return dg.DynamicPartitionsDefinition(
        name=f"{name}_{digest(settings.every, settings.cron, settings.start)[:6]}"
    )


def _time_windows(calendar: Calendar, now: float) -> dg.TimeWindowPartitionsDefinition | None:
    """None if the calendar has no cron form, or Dagster reads that form differently."""
    cron, settings = calendar.ticks.cron, calendar.settings
    if cron is None or len(cron.split()) != 5 or settings.dates or calendar.moves_dates:
        return None
    first = list(islice(calendar.periods(), PERIODS_COMPARED))
    end = calendar.ticks.after(calendar.last) if calendar.last < float("inf") else None
    try:
        windows = dg.TimeWindowPartitionsDefinition(
            start=datetime.fromtimestamp(first[0].at, calendar.zone),
            end=datetime.fromtimestamp(end, calendar.zone) if end else None,
            cron_schedule=cron,
            timezone=calendar.zone.key,
            fmt="%Y-%m-%d" if calendar.ticks.dated else "%Y-%m-%dT%H:%M",
            end_offset=int(settings.due == "start"),
            exclusions=[*_days_of_the_week_off(calendar, cron), *_holidays(calendar, now)] or None,
        )
        later = datetime.fromtimestamp(first[-1].end, UTC) + timedelta(hours=3)
        keys = windows.get_partition_keys(later)[: len(first)]
    except Exception:  # Dagster has no one error for a cron expression that it cannot read.
        return None
    return windows if [key[:16] for key in keys] == [p.key[:16] for p in first] else None


def _days_of_the_week_off(calendar: Calendar, cron: str) -> list[str]:
    """A cron of weekdays alone would end Friday's partition on Monday, and hide it until then."""
    counted = calendar.settings.weekdays or range(7)
    off = sorted((day + 1) % 7 for day in range(7) if day not in counted)
    minute, hour = cron.split()[:2]
    return [f"{minute} {hour} * * {','.join(map(str, off))}"] if off else []


def _holidays(calendar: Calendar, now: float) -> list[datetime]:
    if not calendar.settings.holidays:
        return []
    zone, ticks, weekdays = calendar.zone, calendar.ticks, calendar.settings.weekdays or range(7)
    first = datetime.fromtimestamp(calendar.start, zone).date()
    last = datetime.fromtimestamp(min(max(now, calendar.start), calendar.last), zone).date()
    horizon = date(last.year + YEARS_OF_HOLIDAYS_AHEAD, 12, 31)
    found = []
    for day in (first + timedelta(days=n) for n in range((horizon - first).days + 1)):
        if day.weekday() in weekdays and calendar.why_left_out(day):
            tick = ticks.after(datetime.combine(day, time(), zone).timestamp() - 0.5)
            while (moment := datetime.fromtimestamp(tick, zone)).date() == day:
                found.append(moment)
                tick = ticks.after(tick)
    return found
