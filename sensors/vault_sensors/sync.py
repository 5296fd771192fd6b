"""Reports to Dagster whatever the ledger has and Dagster lacks."""

from itertools import takewhile

import dagster as dg

from vault_engine.app.orchestration import read_records, record_lost_work
from vault_engine.app.vault import Vault
from vault_engine.planner.state import Attempt
from vault_resources.run_leases import read_leases, run_of
from vault_sensors.bridge import Bridge
from vault_sensors.cursors import FeedCursor
from vault_sensors.dagster_runs import end_dead_runs

ATTEMPTS_PER_TICK = 300


def sync(vault: Vault, bridge: Bridge, context: dg.SensorEvaluationContext) -> dg.SkipReason:
    """The cursor only saves time: an attempt that is looked at twice is reported once."""
    end_dead_runs(vault, context.instance)
    record_lost_work(vault)
    cursor = FeedCursor(vault, context)
    with read_records(vault) as records:
        ended = records.ended_attempts(cursor.position, ATTEMPTS_PER_TICK)
        living = read_leases(records).living_runs

    def is_left_to_us(attempt: Attempt) -> bool:
        """A run that is going on reports its own work, and the jobs that it passes over."""
        return run_of(attempt.owner) not in living if attempt.owner else not living

    attempts = list(takewhile(is_left_to_us, ended))
    reported = bridge.report(vault, context.instance, attempts)
    if attempts:
        cursor.move_to(attempts[-1].ended_order or 0)
    drained = len(attempts) == len(ended) < ATTEMPTS_PER_TICK
    if drained and not living:
        reported += bridge.correct_colours(vault, context.instance)
    if reported:
        return dg.SkipReason(f"Results that Dagster lacked, now reported: {reported:,}.")
    if len(attempts) < len(ended):
        return dg.SkipReason("A Dagster run is reporting its own work. The rest follows its end.")
    if len(ended) == ATTEMPTS_PER_TICK:
        return dg.SkipReason("Dagster has all that was compared so far. The next tick goes on.")
    return dg.SkipReason("Dagster has all that the ledger has.")
