"""Puts the planner's work and the ledger's attempts into Dagster's terms, for the sensors."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import dagster as dg

from vault_assets.checks import report_checks
from vault_assets.colours import Colours
from vault_assets.deadlines import deadlines_of, verdict_evaluation
from vault_assets.deliveries import ATTEMPT, LEDGER, Outcome, event_for, ledger_name, outcomes_of
from vault_assets.layout import Layout
from vault_assets.specs import asset_specs, external_specs
from vault_assets.targets import target_of
from vault_engine.app.lineage import known_types
from vault_engine.app.orchestration import note_key_prefix, read_records
from vault_engine.app.vault import Vault
from vault_engine.catalog.jobs import digest
from vault_engine.common.errors import VaultError
from vault_engine.deadlines.model import Verdict
from vault_engine.planner.state import Attempt
from vault_engine.planner.waits import Standing
from vault_resources.dagster_storage import report_evaluation

PAGE = 200


class AssetBridge:
    """Implements `vault_sensors.bridge.Bridge`."""

    def __init__(self, loaded: Layout, *, is_sound: bool = True) -> None:
        self._loaded = self._current = loaded
        self._is_sound, self._colours = is_sound, Colours()
        self._outdated = {loaded: False}
        self._loaded_types = known_types(loaded.catalog.project)
        self._registered: tuple[str, int] | None = None

    def layout(self, vault: Vault) -> Layout:
        layout = self._current
        if layout.catalog is not vault.catalog:
            layout = self._current = Layout(vault.catalog, vault.clock(), layout.prefix)
        return layout

    def is_outdated(self, vault: Vault) -> bool:
        layout = self.layout(vault)
        if layout not in self._outdated:
            self._outdated = {layout: _appearance(layout) != self._loaded_appearance}
        # The columns of a loaded table are known only once it has run.
        new_columns = known_types(vault.project) != self._loaded_types
        return self._outdated[layout] or new_columns or not self._is_sound

    @cached_property
    def _loaded_appearance(self) -> str:
        return _appearance(self._loaded)

    def request(
        self, instance: dg.DagsterInstance, work: Sequence[Standing], tags: Mapping[str, str]
    ) -> dg.RunRequest:
        target = target_of(self._loaded, instance, work)
        return dg.RunRequest(
            job_name=self._loaded.job_names[target.batch],
            asset_selection=target.keys,
            partition_key=target.partition,
            asset_check_keys=[],
            tags={**tags, **target.tags},
        )

    def report(self, vault: Vault, instance: dg.DagsterInstance, attempts: list[Attempt]) -> int:
        layout = self.layout(vault)
        self._register_dates(vault, instance)
        with read_records(vault) as records:
            ledger = ledger_name(records)
            outcomes = list(outcomes_of(records, layout, attempts))
            known_prefix = records.key_prefix()
        if known_prefix != list(layout.prefix or ()):
            note_key_prefix(vault, layout.prefix or ())  # For the console's links.
        newest, count, errors = _newest_reported(instance, ledger, outcomes), 0, []
        latest = {outcome.cell: outcome for outcome in outcomes}
        for outcome in outcomes:
            had = newest.get((*outcome.cell, outcome.delivered), 0)
            try:
                if outcome.last.id > had:
                    instance.report_runless_asset_event(
                        event_for(outcome, layout, ledger, instance)
                    )
                    count += 1
                # An earlier tick may have got as far as the event, and not its verdicts.
                if outcome.last.id > had or (
                    outcome.last.id == had and latest[outcome.cell] is outcome
                ):
                    report_checks(outcome, layout, vault, instance)
            except Exception as error:
                errors.append(f"{outcome.asset.key.to_user_string()}: {error}")
        if errors:
            raise VaultError(f"Dagster did not take {len(errors):,} of the reports. {errors[0]}")
        return count

    def correct_colours(self, vault: Vault, instance: dg.DagsterInstance) -> int:
        return self._colours.correct(vault, self.layout(vault), instance)

    def report_verdict(self, vault: Vault, instance: dg.DagsterInstance, verdict: Verdict) -> None:
        if deadline := deadlines_of(self.layout(vault)).get((verdict.kind, verdict.name)):
            report_evaluation(instance, verdict_evaluation(deadline, verdict))

    def _register_dates(self, vault: Vault, instance: dg.DagsterInstance) -> None:
        layout = self.layout(vault)
        batches = [
            name
            for name, partitioning in layout.partitionings.items()
            if isinstance(partitioning.dates, dg.DynamicPartitionsDefinition)
        ]
        if not batches:
            return
        with read_records(vault) as records:
            ledger = ledger_name(records)
            seen = self._registered[1] if self._registered and self._registered[0] == ledger else 0
            rows = records.dates_opened(batches, seen)
        for batch in batches:
            dates = (row.business_date for row in rows if row.batch == batch and row.business_date)
            layout.partitionings[batch].register(instance, dict.fromkeys(dates))
        self._registered = (ledger, max((row.run_id for row in rows), default=seen))


def _newest_reported(
    instance: dg.DagsterInstance, ledger: str, outcomes: list[Outcome]
) -> dict[tuple[dg.AssetKey, str | None, bool], int]:
    """The last attempt that Dagster has for each of their cells, as delivered and as not."""
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[outcome.asset.key, outcome.delivered].append(outcome)
    newest = {}
    for (key, delivered), group in groups.items():
        partitions = {outcome.cell[1] for outcome in group}
        for partition, attempt in _reported(instance, ledger, key, delivered, partitions):
            newest[key, partition, delivered] = attempt
    return newest


def _reported(
    instance: dg.DagsterInstance,
    ledger: str,
    key: dg.AssetKey,
    delivered: bool,
    partitions: set[str | None],
) -> Iterator[tuple[str | None, int]]:
    """For each partition that has one, the attempt in its latest event."""
    fetch = instance.fetch_materializations if delivered else instance.fetch_observations
    unseen = set(partitions)
    while unseen:
        named = [partition for partition in unseen if partition]
        found = fetch(
            dg.AssetRecordsFilter(key, asset_partitions=named or None),
            limit=min(len(unseen), PAGE),
        )
        before = len(unseen)
        for record in found.records:
            event = record.asset_materialization or record.asset_observation
            if event and event.partition in unseen:
                unseen.remove(event.partition)
                facts = {name: value.value for name, value in event.metadata.items()}
                if facts.get(LEDGER) == ledger:
                    yield event.partition, int(str(facts[ATTEMPT]))
        if len(unseen) == before:
            return


def _appearance(layout: Layout) -> str:
    """Changes when Dagster would show something else."""
    specs = [*asset_specs(layout), *external_specs(layout)]
    shown = (
        (s.key, [d.asset_key for d in s.deps], s.description, s.metadata, s.group_name)
        for s in specs
    )
    batches = [(name, batch.settings) for name, batch in layout.catalog.batches.items()]
    deadlines = [(d.key, d.description, d.deps) for d in deadlines_of(layout).values()]
    return digest(*shown, [spec.code_version for spec in specs], batches, layout.checks, deadlines)
