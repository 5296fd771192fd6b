"""One table: its jobs, columns, rows by date, checks, checkpoints and the SQL that ran."""

from typing import Any

from starlette.responses import Response

from vault_console.web.job_pages import standings
from vault_console.web.lineage_picture import picture
from vault_console.web.slow_answers import in_time
from vault_console.web.visit import Visit
from vault_engine.app.lineage import NearbyLineage, surroundings
from vault_engine.common.errors import suggest
from vault_engine.common.refusals import NotFound, Throttled
from vault_engine.reports.console import table as report
from vault_engine.reports.history import checkpoints, tables_away

REFRESH_SECONDS = 15
TRACING_REFRESH_SECONDS = 1


def table(visit: Visit) -> Response:
    vault, name = visit.vault, visit.fields.text("name")
    with visit.runs() as runs:
        catalog, uses = runs.catalog, report.table_uses(runs.catalog)
        if name not in uses:
            raise NotFound(f"No job writes or reads `{name:.80}`.", suggest(name[:80], uses))
        use = uses[name]
        standing = standings(runs, {job.batch for job in (*use.writers, *use.readers)})
        dates = report.latest_writes(runs, name, use.writers)
        shape = report.table_shape(runs, name) if use.writers else None
        rows = report.row_count(runs, name)
    column = visit.fields.text("column")
    try:
        traced = in_time(visit, lambda: surroundings(catalog, name, column), share=0.5)
    except Throttled:
        traced = None
    return visit.page(
        "table",
        name=name,
        use=use,
        known=uses,
        standing=standing,
        shape=shape,
        rows=rows,
        dates=dates,
        chosen=_chosen(visit, dates),
        checks=report.table_checks(vault.ledger, vault.project, name, use.writers, dates),
        checkpoints=checkpoints(vault.ledger, [name]),
        away=tables_away(vault.ledger).get(name),
        zone=shape.batch.zone if shape else visit.zone,
        **_lineage(traced, name),
    )


def _chosen(visit: Visit, dates: list[report.DateWrites]) -> report.DateWrites | None:
    """The date whose SQL is shown: by default the latest on which a writer really ran."""
    if label := visit.fields.text("on"):
        return next((each for each in dates if each.run.label == label), None)
    ran = [each for each in dates if any(write.log for write in each.writes)]
    return next(reversed(ran or dates), None)


def _lineage(traced: NearbyLineage | None, name: str) -> dict[str, Any]:
    return {
        "traced": traced,
        "picture": traced and picture(name, traced),
        "refresh": REFRESH_SECONDS if traced else TRACING_REFRESH_SECONDS,
    }
