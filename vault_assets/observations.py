"""What a colour cannot say: how many rows a table has, and which of its dates are stale."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

ROW_COUNT, STALE = "dagster/row_count", "stale"
RESTATE = "To restate it: qvault run --stale"
PARTITIONS_NAMED = 5


def observe(
    instance: dg.DagsterInstance,
    key: dg.AssetKey,
    rows: int | None,
    stale: Mapping[str | None, str],
) -> None:
    """Reports what Dagster lacks. `stale` has the reason for each partition that is."""
    # Dagster takes the row count from the latest observation alone, so that one sums it all up.
    facts: dict[str, Any] = {ROW_COUNT: rows, STALE: _summary(stale)}
    latest = _observed(instance, key, None, since_materialized=bool(stale))
    if facts == {name: latest[name].value if name in latest else None for name in facts}:
        return
    for partition, why in stale.items():
        if partition and STALE not in _observed(instance, key, partition, since_materialized=True):
            words = f"Out of date: {why}. {RESTATE}"
            event = dg.AssetObservation(key, words, {"status": STALE, STALE: words}, partition)
            instance.report_runless_asset_event(event)
    known = {name: value for name, value in facts.items() if value is not None}
    instance.report_runless_asset_event(dg.AssetObservation(key, metadata=known))


def _observed(
    instance: dg.DagsterInstance,
    key: dg.AssetKey,
    partition: str | None,
    *,
    since_materialized: bool,
) -> Mapping[str, dg.MetadataValue[Any]]:
    """The metadata of the latest observation of a partition, or of any."""
    wanted = dg.AssetRecordsFilter(key, asset_partitions=[partition] if partition else None)
    for made in instance.fetch_materializations(wanted, 1).records if since_materialized else ():
        wanted = wanted._replace(after_storage_id=made.storage_id)
    found = (each.asset_observation for each in instance.fetch_observations(wanted, 1).records)
    return next((event.metadata for event in found if event), {})


def _summary(stale: Mapping[str | None, str]) -> str | None:
    if not stale:
        return None
    named = [partition for partition in stale if partition]
    more = [f"and {len(named) - PARTITIONS_NAMED:,} more"] * (len(named) > PARTITIONS_NAMED)
    which = ", ".join([*named[:PARTITIONS_NAMED], *more]) or "The table"
    return f"{which}: {next(iter(stale.values()))}. {RESTATE}"
