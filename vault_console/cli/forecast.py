"""The `forecast` command."""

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

if TYPE_CHECKING:
    from vault_engine.app.vault import Vault
    from vault_engine.deadlines.model import AreaState, Outlook, Verdict

DATES_AS_TEXT, DATES_AS_JSON = 1, 31
MOST_ROWS_EACH = 7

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
    workers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Suppose this many workers.")
    ] = None,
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
    if as_json:
        print_json(outlook.as_json() | {"attainment": records})
        return
    page = _Page(context, vault, max(MOST_ROWS_EACH, last + 1))
    page.areas(outlook.business_areas)
    page.verdicts("KPI", outlook.kpis)
    page.verdicts("SLA", outlook.slas)
    page.work(outlook, every_job=jobs)
    for each in records:
        met, judged = each["met"], each["judged"]
        say(f"In the last 90 days, {each['name']} was met {met} of {judged} times.")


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
