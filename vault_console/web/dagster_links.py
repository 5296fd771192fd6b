"""Links into Dagster's own pages."""

from collections.abc import Sequence
from urllib.parse import quote, urlencode

from vault_engine.app.orchestration import read_records
from vault_engine.app.vault import Vault
from vault_engine.catalog.catalog import Catalog
from vault_engine.reports.console.batch_runs import BatchRunRow
from vault_engine.reports.console.timeline import Track
from vault_engine.reports.console.tonight import FAILURES

_Names = tuple[Catalog, dict[str, list[tuple[str, ...]]], dict[str, str]]


class DagsterLinks:
    """False when Dagster's address is not known."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/") if url.startswith(("http://", "https://")) else ""
        self._names: _Names | None = None

    def __bool__(self) -> bool:
        return bool(self.url)

    def assets(
        self, vault: Vault, catalog: Catalog, job: str, run: BatchRunRow | None
    ) -> dict[str, str]:
        """By asset key: the pages of what the job writes, at the batch run's partition."""
        if not self:
            return {}
        prefix, partition = _prefix(vault), run and _partition(catalog, run)
        query = f"?{urlencode({'view': 'partitions', 'partition': partition})}" if partition else ""
        keys = ("/".join([*prefix, *path]) for path in self._named(catalog)[1].get(job, []))
        return {key: f"{self.url}/assets/{quote(key)}{query}" for key in keys}

    def batch(self, vault: Vault, catalog: Catalog, name: str) -> str | None:
        """Dagster finds the code location itself."""
        job = self._named(catalog)[2].get(name) if self else None
        return job and f"{self.url}/guess/{quote('_'.join([*_prefix(vault), job]))}"

    def batch_run(
        self, vault: Vault, catalog: Catalog, run: BatchRunRow, tracks: Sequence[Track]
    ) -> str | None:
        """Dagster has no page for a batch's date. A failed job's table, or the last, stands in."""
        if self and tracks and _partition(catalog, run):
            track = max(tracks, key=lambda each: (each.state.status in FAILURES, each.generation))
            for url in self.assets(vault, catalog, track.job.name, run).values():
                return url
        return self.batch(vault, catalog, run.batch)

    def _named(self, catalog: Catalog) -> _Names:
        from vault_assets.keys import batch_job_names, job_asset_paths

        if self._names is None or self._names[0] is not catalog:
            self._names = catalog, job_asset_paths(catalog), batch_job_names(catalog)
        return self._names


def _prefix(vault: Vault) -> list[str]:
    with read_records(vault) as records:
        return records.key_prefix()


def _partition(catalog: Catalog, run: BatchRunRow) -> str:
    from vault_assets.keys import context_labels, window_key

    batch, day = catalog.batches.get(run.batch), run.business_date
    if batch is None:
        return ""
    if day and batch.calendar and batch.calendar.ticks.cron:
        day = window_key(day)
    return "|".join(filter(None, (day, context_labels(batch).get(run.context))))
