"""The `forecast` and `what-if` commands."""

from collections import Counter
from datetime import datetime
from itertools import groupby
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo

import typer

from vault_console.cli.common import (
    Date,
    Json,
    complain,
    counted,
    open_vault,
    place_of,
    print_json,
    print_table,
    say,
)
from vault_engine.common.errors import Refusal

if TYPE_CHECKING:
    from vault_engine.app.vault import Vault
    from vault_engine.deadlines.model import AreaState, Outlook, Verdict
    from vault_engine.deadlines.paths import DeadlinePath
    from vault_engine.deadlines.suppositions import Verb

DATES_AS_TEXT, DATES_AS_JSON = 1, 31
MOST_ROWS_EACH = 7

Workers = Annotated[int | None, typer.Option(min=1, metavar="N", help="Suppose this many workers.")]

app = typer.Typer()


@app.command()
def forecast(
    context: typer.Context,
    date: Date = None,
    last: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="The latest N dates, beside unfinished ones."),
    ] = None,
    jobs: Annotated[bool, typer.Option("--jobs", help="List every unfinished job.")] = False,
    paths: Annotated[bool, typer.Option("--paths", help="Show each KPI's critical path.")] = False,
    workers: Workers = None,
    notify: Annotated[
        bool, typer.Option("--notify", help="Also record verdicts, prioritise and notify.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show how KPIs, SLAs and business areas stand, and when work should end."""
    from vault_engine.reports import deadlines as outlooks

    vault = open_vault(context)
    if notify:
        from vault_engine.app.deadlines import tick

        for fault in tick(vault).faults:
            complain(fault)
    last = last or (DATES_AS_JSON if as_json else DATES_AS_TEXT)
    outlook = (
        outlooks.forecast_of_date(vault.planning, date, workers=workers)
        if date
        else outlooks.forecast(vault.planning, last=last, workers=workers)
    )
    records = _attainment(vault)
    chains = outlooks.deadline_paths(vault.ledger, vault.catalog, outlook) if paths else []
    if as_json:
        more = {"paths": [path.as_json() for path in chains]} if paths else {}
        print_json(outlook.as_json() | {"attainment": records} | more)
        return
    page = _Page(context, vault, max(MOST_ROWS_EACH, last + 1))
    page.areas(outlook.business_areas)
    page.verdicts("KPI", outlook.kpis)
    page.verdicts("SLA", outlook.slas)
    for path in chains:
        page.path(path)
    page.work(outlook, every_job=jobs)
    for each in records:
        met, judged = each["met"], each["judged"]
        say(f"In the last 90 days, {each['name']} was met {met} of {judged} times.")


@app.command("what-if")
def what_if(
    context: typer.Context,
    comes: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=TIME", help="A load's file, a flag or a message comes then."),
    ] = None,
    takes: Annotated[
        list[str] | None, typer.Option(metavar="JOB=LENGTH", help="Such as 2x, or 45m.")
    ] = None,
    skip: Annotated[list[str] | None, typer.Option(metavar="JOB", help="It is skipped.")] = None,
    resumes: Annotated[
        list[str] | None, typer.Option(metavar="JOB=TIME", help="A failed job is resumed then.")
    ] = None,
    date: Date = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Show which deadlines would be missed, and by how much, if the night went otherwise."""
    from vault_engine.deadlines.suppositions import read_suppositions
    from vault_engine.reports import what_if as report

    vault = open_vault(context)
    typed = [*_pairs("comes", comes), *_pairs("takes", takes), *_pairs("resumes", resumes)]
    typed += [("skip", job, "") for job in skip or ()]
    suppositions = read_suppositions(vault.catalog, typed)
    found = report.what_if(vault.planning, suppositions, date=date, workers=workers)
    if as_json:
        print_json(found.as_json())
        return
    page = _Page(context, vault, MOST_ROWS_EACH)
    said = [report.word_applied(each, page.zone) for each in found.applied]
    if found.afresh:
        say(f"{found.afresh} is over, so it is played again from its start, with usual times.")
    say(f"If {'; and '.join(said + [f'the number of workers is {workers}'] * bool(workers))}:\n")
    rows = (
        [
            f"{each.verdict.name} ({each.verdict.kind.upper()})",
            each.verdict.business_date or "",
            each.outcome,
            report.word_margin(each.supposed),
            report.word_margin(each.usual),
        ]
        for each in found.consequences
    )
    print_table(["deadline", "date", "would be", "margin", "otherwise"], rows)
    say()
    trouble = [c for c in found.consequences if c.outcome != report.MET and c.verdict.kind == "kpi"]
    for each in trouble[:MOST_ROWS_EACH]:
        page.path(each.supposed, each.verdict.reason)
    say("Nothing was changed.")


def _pairs(verb: "Verb", given: list[str] | None) -> "list[tuple[Verb, str, str]]":
    for text in given or ():
        if "=" not in text:
            example = "2x" if verb == "takes" else "04:00"
            raise Refusal(f"--{verb} {text} has no value.", f"Write it like {text}={example}.")
    return [(verb, *text.rpartition("=")[::2]) for text in given or ()]


def _attainment(vault: "Vault") -> list[dict[str, object]]:
    from vault_engine.reports.deadlines import attainment

    settings = vault.project.settings
    return [
        {"kind": each.kind, "name": each.name, "met": each.met, "judged": each.met + each.missed}
        for each in attainment(vault.ledger, vault.clock() - 90 * 86400)
        if each.share is not None
        and each.name in (settings.kpis if each.kind == "kpi" else settings.slas)
    ]


class _Page:
    def __init__(self, context: typer.Context, vault: "Vault", most_rows: int) -> None:
        batches = sorted(vault.catalog.batches.values(), key=lambda batch: batch.calendar is None)
        self.zone = batches[0].zone if batches else ZoneInfo("UTC")
        self.runnable = place_of(context).runnable
        self.most_rows = most_rows

    def areas(self, areas: "list[AreaState]") -> None:
        rows = [
            [area.name, area.business_date or "", self._readiness(area), area.reason]
            for area in areas
        ]
        self._table(["business area", "date", "ready", "why not"], rows)

    def verdicts(self, kind: str, verdicts: "list[Verdict]") -> None:
        rows = [[v.name, v.business_date or "", v.status.value, v.reason] for v in verdicts]
        self._table([kind, "date", "status", "reason"], rows)

    def path(self, path: "DeadlinePath", reason: str = "") -> None:
        from vault_engine.common.clock import format_duration
        from vault_engine.reports.what_if import word_margin

        who = " for ".join(filter(None, (path.verdict.name, path.verdict.business_date)))
        say(f"The path to {who}: {word_margin(path)}. {reason}".rstrip())
        rows = []
        for leg in path.legs:
            if leg.awaited:
                rows.append([leg.awaited, "", "", "", self._time(leg.awaited_at)])
            took = format_duration(leg.end - leg.start) if leg.start and leg.end else ""
            waited = format_duration(leg.waited) if leg.waited >= 1 else ""
            job = f"{leg.job} {leg.context}".rstrip()
            rows.append([job, leg.state, waited, took, self._time(leg.end) or leg.reason])
        if rows:
            print_table(["job", "state", "waits", "takes", "ends"], rows)
        say()

    def work(self, outlook: "Outlook", *, every_job: bool) -> None:
        if every_job and outlook.jobs:
            rows = (
                [
                    each.job,
                    " ".join(filter(None, (each.business_date, each.context))),
                    self._time(each.start),
                    self._estimate(each.end, each.earliest, each.latest) or each.reason,
                ]
                for each in outlook.jobs
            )
            print_table(["job", "date", "starts", "ends"], rows)
            say()
        timed = [each for each in outlook.jobs if each.end is not None]
        if timed:
            last = max(timed, key=lambda each: each.end or 0)
            when = self._estimate(last.end, last.earliest, last.latest)
            who = " for ".join(filter(None, (last.job, last.business_date)))
            say(f"Last to end: {who}, {when}.")
        holds = Counter((each.reason, each.fix) for each in outlook.jobs if each.reason)
        for (reason, fix), count in holds.most_common(self.most_rows):
            say(f"No time for {counted(count, 'job')}: {reason} {self.runnable(fix)}".rstrip())
        if len(holds) > self.most_rows and not every_job:
            say("More is held up. To list it all, add --jobs.")
        if not outlook.jobs:
            say("No work is waiting or coming.")

    def _table(self, header: list[str], rows: list[list[str]]) -> None:
        """Of a long catch-up, the oldest date and the latest few."""
        shown: list[list[str]] = []
        for name, group in groupby(rows, key=lambda row: row[0]):
            own = list(group)
            if (hidden := len(own) - self.most_rows) > 1:
                own[1 : hidden + 1] = [[name, f"{hidden:,} more", "", ""]]
            shown += own
        if shown:
            print_table(header, shown)
            say()

    def _readiness(self, area: "AreaState") -> str:
        if area.ready:
            return f"yes, since {self._time(area.ready_at)}" if area.ready_at else "yes"
        return self._estimate(area.eta, area.earliest, area.latest) or "no"

    def _time(self, instant: float | None, pattern: str = "%Y-%m-%d %H:%M %Z") -> str:
        return (
            "" if instant is None else datetime.fromtimestamp(instant, self.zone).strftime(pattern)
        )

    def _estimate(self, usual: float | None, low: float | None, high: float | None) -> str:
        if usual is None or low is None or high is None:
            return ""
        first, last = (
            self._time(at, "%H:%M" if high - low < 43200 else "%d %b %H:%M") for at in (low, high)
        )
        return f"about {self._time(usual)}" + (f" ({first} to {last})" if first != last else "")
