"""The templates, and how they spell times, numbers, addresses and users' text."""

import json
import re
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape

from vault_console.web import charts
from vault_engine.catalog.jobs import digest
from vault_engine.common.clock import format_duration
from vault_engine.deadlines.model import Verdict
from vault_engine.planner.state import Status
from vault_engine.reports.console.timeline import margin_of

_HERE = Path(__file__).parent
_CODE = re.compile(r"`([^`\n]+)`|(?<=: )(qvault [^\n]*)")
_KEYWORDS = (
    "all alter and as begin between by call case commit copy create cross delete distinct drop "
    "else end except exists from full group having if in inner insert into is join left like limit "
    "matched merge not null on or order outer over partition qualify replace right rollback select "
    "set table temp temporary then truncate union update use using values view when where with"
)
_SQL = re.compile(
    r"(?P<comment>--[^\n]*|/\*.*?(?:\*/|\Z))|(?P<string>'[^']*'?)|(?P<name>\"[^\"]*\"?)"
    r"|(?P<placeholder>\{\{[^{}\n]*\}\})"
    rf"|(?P<keyword>(?<![\w.])(?:{_KEYWORDS.replace(' ', '|')})\b)",
    re.IGNORECASE | re.DOTALL,
)


@cache
def templates() -> Environment:
    found = Environment(
        loader=FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    for each in (
        when,
        duration,
        margin,
        number,
        compact,
        counted,
        prose,
        sql,
        pretty_json,
        ordered,
        anchor,
    ):
        found.filters[each.__name__] = each
    assets = sorted((_HERE / "assets").iterdir())
    found.globals |= {
        "link": link,
        "run_link": run_link,
        "run_fields": run_fields,
        "job_link": job_link,
        "deadline_link": deadline_link,
        "charts": charts,
        "asset_version": digest(*(file.read_text("utf-8") for file in assets))[:8],
    }
    return found


def link(path: str, base: dict[str, Any] | None = None, /, **query: Any) -> str:
    given = {k: v for k, v in ((base or {}) | query).items() if v is not None and v != ""}
    return f"{path}?{urlencode(given, safe='/:', quote_via=quote)}" if given else path


def run_fields(run: Any) -> dict[str, Any]:
    """What picks a batch run in an address or a form."""
    event = run.id if run.business_date is None and run.at > 0 else None
    return {"batch": run.batch, "date": run.business_date, "context": run.context, "event": event}


def run_link(run: Any, **query: Any) -> str:
    fields = run_fields(run)
    return link("/event", id=run.id) if fields["event"] else link("/run", fields, **query)


def job_link(name: str, run: Any = None) -> str:
    return link("/job", {"name": name} | (run_fields(run) if run else {}), batch=None)


def deadline_link(verdict: Verdict) -> str:
    return link("/deadline", kind=verdict.kind, name=verdict.name, on=verdict.occasion)


def anchor(thing: object) -> str:
    """An id that lets a refresh keep the same element for the same thing."""
    return f"k{digest(str(thing))[:10]}"


@pass_context
def when(context: Context, instant: float | str | None, seconds: bool = False) -> Markup:
    """In the page's time zone, with as much of the date as differs from today's."""
    if instant is None:
        return Markup("")
    zone = context["zone"]
    at = datetime.fromisoformat(instant).timestamp() if isinstance(instant, str) else instant
    moment, today = datetime.fromtimestamp(at, zone), datetime.fromtimestamp(context["now"], zone)
    day = "" if moment.date() == today.date() else f"{moment.day} {moment:%b} "
    year = "" if moment.year == today.year else f"{moment.year} "
    shown = day + year + moment.strftime("%H:%M:%S" if seconds else "%H:%M")
    return Markup('<time title="{}">{}</time>').format(f"{moment:%Y-%m-%d %H:%M:%S %Z}", shown)


def duration(seconds: float | None) -> str:
    return "" if seconds is None else format_duration(max(seconds, 0))


@pass_context
def margin(context: Context, verdict: Verdict) -> str:
    seconds = margin_of(verdict, context["project"].settings.kpis)
    if seconds is None:
        return ""
    return f"{format_duration(abs(seconds))} {'late' if seconds < 0 else 'to spare'}"


def number(count: int | None) -> str:
    return "?" if count is None else f"{count:,}"


def compact(count: float) -> str:
    for size, unit in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= size * 0.9995:
            return f"{count / size:.3g}{unit}"
    return f"{count:.3g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def ordered(counts: dict[Status, int]) -> list[tuple[str, int]]:
    """From done to not begun, as a progress bar has them."""
    order = ("SUCCESS", "SKIPPED", "STALE", "MISSED", "FAILED", "IN_DOUBT", "RUNNING", "WAITING")
    return [(name, counts[Status(name)]) for name in order if counts.get(Status(name))]


def prose(text: str) -> Markup:
    """One of the engine's sentences, with its names and commands set as code."""
    return Markup().join(
        plain + (Markup("<code>{}</code>").format(found[1] or found[2]) if found else "")
        for plain, found in _pieces(_CODE, text)
    )


def sql(text: str) -> Markup:
    span = Markup('<span class="sql-{}">{}</span>')
    return Markup().join(
        plain + (span.format(found.lastgroup, found[0]) if found else "")
        for plain, found in _pieces(_SQL, text)
    )


def pretty_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _pieces(pattern: re.Pattern[str], text: str) -> Iterator[tuple[Markup, re.Match[str] | None]]:
    """Each match with the escaped text before it, and then the rest."""
    position = 0
    for found in pattern.finditer(text):
        yield escape(text[position : found.start()]), found
        position = found.end()
    yield escape(text[position:]), None
