"""Geometry for the pages' SVG, in percent, because the policy forbids inline styles."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

Span = tuple[float, float]

THINNEST = 0.35
TICK_ROOM = 11
"""The least share of the axis between two labels."""

_CLOCK_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)
_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, *_CLOCK_STEPS, 86400, 7 * 86400)


class Bar(NamedTuple):
    start: str
    size: str


class Tick(NamedTuple):
    x: str
    label: str


class Label(NamedTuple):
    x: str
    text: str
    kind: str
    anchor: str


class TimeAxis:
    """Long stretches in which nothing ran are cut out, so that a resumed night stays legible."""

    def __init__(self, spans: Sequence[Span], marks: Iterable[float], zone: ZoneInfo) -> None:
        self._zone = zone
        busy = max(sum(end - start for start, end in _merged(spans, 0)), 0.05)
        margin = busy * 0.03
        every = [(start - margin, end + margin) for start, end in spans]
        self._parts = _merged(
            [*every, *((at - 3 * margin, at + 3 * margin) for at in marks)], busy * 2
        )
        cuts = len(self._parts) - 1
        self._cut = min(2.5, 15 / max(cuts, 1))
        self._scale = (100 - cuts * self._cut) / sum(end - start for start, end in self._parts)
        self._lefts = [0.0]
        for start, end in self._parts[:-1]:
            self._lefts.append(self._lefts[-1] + (end - start) * self._scale + self._cut)

    def position(self, instant: float) -> float:
        part = max(bisect_right(self._parts, (instant, math.inf)) - 1, 0)
        start, end = self._parts[part]
        return self._lefts[part] + (min(max(instant, start), end) - start) * self._scale

    def x(self, instant: float) -> str:
        return _percent(self.position(instant))

    def bar(self, span: Span) -> Bar:
        left = self.position(span[0])
        return Bar(_percent(left), _percent(max(self.position(span[1]) - left, THINNEST)))

    @property
    def cuts(self) -> list[Bar]:
        return [Bar(_percent(left - self._cut), _percent(self._cut)) for left in self._lefts[1:]]

    @property
    def ticks(self) -> list[Tick]:
        fitting = (step for step in _STEPS if step * self._scale >= _room(step))
        step = next(fitting, TICK_ROOM / self._scale)
        found, last, day = [], -math.inf, None
        for start, end in self._parts:
            offset = datetime.fromtimestamp(start, self._zone).utcoffset()
            shift = offset.total_seconds() if offset else 0
            first, final = math.ceil((start + shift) / step), math.floor((end + shift) / step)
            for instant in (n * step - shift for n in range(first, final + 1)):
                at = self.position(instant)
                if at - last >= _room(step) - 0.01 and 3 <= at <= 97:
                    moment = datetime.fromtimestamp(round(instant, 2), self._zone)
                    new_day = day not in (None, moment.date())
                    found.append(Tick(_percent(at), _tick_label(moment, step, new_day)))
                    last, day = at, moment.date()
        return found

    def labels(self, deadlines: Iterable[float], now: float | None) -> list[Label]:
        """For the lines across the chart. One that would overprint another is left out."""
        found: dict[float, Label] = {}
        for instant in (*deadlines, *filter(None, [now])):
            at, kind = self.position(instant), "now" if instant == now else "deadline"
            clock = f"{datetime.fromtimestamp(instant, self._zone):%H:%M}"
            text, room = ("Now", 5) if kind == "now" else (f"By {clock}", 8)
            anchor = "start" if at < 2 else "end" if at > 98 else "middle"
            if all(abs(at - other) > room for other in found):
                found[at] = Label(_percent(at), text, kind, anchor)
        return list(found.values())


def _room(step: float) -> float:
    """Labels with seconds, or their fractions, are longer."""
    return TICK_ROOM * (1.7 if step < 1 else 1.3 if step < 60 else 1)


def _tick_label(moment: datetime, step: float, new_day: bool) -> str:
    clock = f"{moment:%H:%M:%S.%f}"[: 11 if step < 1 else 8 if step < 60 else 5]
    return f"{moment.day} {moment:%b} {clock[:5]}" if new_day else clock


def stacked(values: Iterable[float], whole: float, least: float = 0.0) -> list[Bar]:
    """End to end from 0. With `least`, a tiny part still shows, at the cost of the largest."""
    sizes = [max(100 * value / whole, least) if value and whole else 0.0 for value in values]
    if sizes and (excess := sum(sizes) - 100) > 0:
        sizes[sizes.index(max(sizes))] -= excess
    return [Bar(_percent(sum(sizes[:n])), _percent(size)) for n, size in enumerate(sizes)]


def column(index: int, count: int) -> Bar:
    width = 100 / max(count, 7)
    return Bar(_percent(100 - (count - index - 0.15) * width), _percent(width * 0.7))


def ceiling(values: Iterable[float]) -> float:
    """A round number for the top of a chart."""
    highest = max(values, default=0) or 1
    power = 10.0 ** math.floor(math.log10(highest))
    return next(step * power for step in (1, 2, 3, 4, 6, 8, 10) if step * power >= highest)


def time_ceiling(values: Iterable[float]) -> float:
    highest = max(values, default=0)
    return next((step for step in _STEPS if step >= highest), highest)


def _merged(spans: Iterable[Span], gap: float) -> list[Span]:
    found: list[Span] = []
    for start, end in sorted(spans):
        if found and start - found[-1][1] <= gap:
            found[-1] = found[-1][0], max(found[-1][1], end)
        else:
            found.append((start, end))
    return found


def _percent(share: float) -> str:
    return f"{share:.2f}%"
