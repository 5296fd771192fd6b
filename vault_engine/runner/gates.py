"""Asks a stage's `validate_sql` whether the stage may start."""

from dataclasses import dataclass

from vault_engine.common.secrets import redact
from vault_engine.planner.judging import Gate
from vault_engine.runner.cancellation import Cancellation
from vault_engine.runner.mirror import Mirror
from vault_engine.sql.placeholders import render
from vault_engine.warehouse.base import Purpose, Warehouse


@dataclass(frozen=True)
class GateAnswer:
    gate: Gate
    is_open: bool
    error: str | None = None


def ask_gate(
    gate: Gate, warehouse: Warehouse, mirror: Mirror, cancellation: Cancellation
) -> GateAnswer:
    """Never raises. The mirror is brought up to date first, since the query may read it."""
    try:
        mirror.update()
        purpose = Purpose(f"{gate.run.batch}.{gate.stage}", gate.run.business_date)
        with warehouse.session(purpose) as session, cancellation.interruptible(session.cancel):
            rows = session.query(render(gate.sql, gate.values, session.dialect))
        return GateAnswer(gate, bool(rows))
    except Exception as error:
        return GateAnswer(gate, False, redact(str(error)).split("\n")[0])
