"""Wires flags, events and run requests to an open project."""

from functools import partial
from typing import Any

from vault_engine.access.callers import Caller
from vault_engine.app.vault import Vault
from vault_engine.planner.proposals import Proposal
from vault_engine.planner.selection import Selection
from vault_engine.runner.cancellation import Cancellation
from vault_engine.signals import run_requests
from vault_engine.signals.events import StepOutputs
from vault_engine.signals.intake import SignalIntake
from vault_engine.signals.run_requests import ClaimedRequest, RequestQueue
from vault_engine.warehouse.opening import Opener, open_warehouse


def intake(vault: Vault) -> SignalIntake:
    return SignalIntake(vault.planning)


def step_outputs(vault: Vault) -> StepOutputs:
    return StepOutputs(vault.ledger, vault.clock, vault.catalog)


def request_run(
    vault: Vault, caller: Caller, asked: Selection | Proposal, *, key: str | None = None
) -> dict[str, Any]:
    proposal = asked if isinstance(asked, Proposal) else Proposal(asked)
    return run_requests.request_run(vault.planning, caller, proposal, key=key)


def cancel_request(vault: Vault, caller: Caller, request_id: int) -> None:
    run_requests.cancel_request(vault.ledger, vault.clock, caller, request_id)


def claim_next(vault: Vault) -> ClaimedRequest | None:
    return _queue(vault).claim_next()


def carry_out(
    vault: Vault, claim: ClaimedRequest, stop: Cancellation, opener: Opener = open_warehouse
) -> None:
    queue = _queue(vault)
    queue.carry_out(
        claim,
        partial(
            vault.run,
            claim.selection,
            stop=stop,
            opener=opener,
            owner=claim.owner,
            instead=claim.go_back if claim.proposal.undo else None,
            around_plan=partial(queue.planned, claim),
        ),
    )


def _queue(vault: Vault) -> RequestQueue:
    return RequestQueue(vault.ledger, vault.clock, vault.project.settings.heartbeat_timeout)
