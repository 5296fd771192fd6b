"""Runs that an outside scheduler or the console asks for, kept until they are carried out."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple
from uuid import uuid4

from vault_engine.access import audit
from vault_engine.access.callers import OWN_TEAM, Caller
from vault_engine.common.clock import Clock, iso
from vault_engine.common.errors import ProjectError, Refusal, VaultError
from vault_engine.common.refusals import Conflict, NotFound
from vault_engine.common.repeating import repeating
from vault_engine.common.secrets import redact
from vault_engine.ledger import leases
from vault_engine.ledger.database import Ledger, Transaction
from vault_engine.ledger.hub import request_store
from vault_engine.ledger.hub.request_store import CANCELLED, QUEUED, RUNNING, StoredRequest
from vault_engine.ledger.hub.turns import writing
from vault_engine.ledger.planning import Planning
from vault_engine.planner.history import journal
from vault_engine.planner.news import ReplayOutline
from vault_engine.planner.proposals import PlanKey, Proposal
from vault_engine.planner.scope import Scope
from vault_engine.planner.selection import Selection, scope_of
from vault_engine.planner.state import BatchRun
from vault_engine.planner.view import View
from vault_engine.planner.wording.refusals import ways_round
from vault_engine.runner.report import DONE, JOB_FAILED, REFUSED, STILL_WAITING, RunReport

MOST_TRIES = 3

_ENDINGS = {DONE: "SUCCESS", JOB_FAILED: "FAILED", REFUSED: "REFUSED", STILL_WAITING: "WAITING"}
_PLANNED_ONCE = dict.fromkeys(("rerun", "restart", "stale", "changed", "rebuild"), False)
_RESUMING = dict.fromkeys((*_PLANNED_ONCE, "attended"))
"""What changes in a stored selection when it is taken up again."""


class Begun(NamedTuple):
    """What a request's run planned. It is saved with the plan, so neither exists alone."""

    attempt: int
    """The last attempt before it."""
    replay: int
    """The number of its replay or undo; 0 if it made none."""
    tables: list[str]
    """Those that it sent back."""
    owed: list[tuple[int, int]]
    """By batch run id: how many jobs it set out to do."""
    beyond: list[tuple[str, int]]
    """The jobs and batch run ids that its replay needs, outside its selection."""


@dataclass(frozen=True)
class ClaimedRequest:
    """A request that one server has taken up. `owner` names its run in the ledger."""

    request_id: int
    owner: str
    proposal: Proposal
    begun: Begun | None = None
    """Set if an earlier try saved its plan, which must then only be finished."""

    @property
    def selection(self) -> Selection:
        return Selection() if self.proposal.undo else self.proposal.selection

    def go_back(self, view: View) -> None:
        """For an undo. A second reversal would bring back what the first took out."""
        if self.begun:
            view.scope = Scope(frozenset())
        else:
            self.proposal.go_back(view)

    @property
    def lease(self) -> str:
        """A lease that outlasts the run's own, which exists only while it has the warehouse."""
        return _lease(self.owner)


def request_run(
    planning: Planning, caller: Caller, proposal: Proposal, *, key: str | None = None
) -> dict[str, Any]:
    """Queue a run, or refuse as `qvault run` would. A repeated `key` gets the first request."""
    asked = _as_stored(proposal)
    with planning.ledger.read() as transaction:
        is_repeat = key and request_store.with_key(transaction, caller.name, key)
    if not is_repeat:
        session = planning.session(attended=proposal.selection.attended)
        with session.reading() as (_, view):
            plan_key = PlanKey(view)
            proposal.plan(view, session.unopened)
            plan_key.check(proposal.previewed)
    with writing(planning.ledger) as transaction:
        if key and (first := request_store.with_key(transaction, caller.name, key)):
            if first.selection | _RESUMING != asked | _RESUMING:
                raise Conflict(f"The key `{key}` was used for other work.", "Give a new key.")
            return request_json(first)
        now = planning.clock()
        stored = request_store.add(transaction, caller.name, key or None, asked, now)
        action = "undo.request" if proposal.undo else "run.request"
        audit.note(transaction, now, caller.name, action, str(stored.id), **_shown(asked))
    planning.ledger.ring()
    return request_json(stored)


def cancel_request(ledger: Ledger, clock: Clock, caller: Caller, request_id: int) -> None:
    """End a request that is still queued."""
    with writing(ledger) as transaction:
        request = request_store.numbered(transaction, request_id)
        if request is None:
            raise NotFound(f"There is no request {request_id}.")
        if request.status == RUNNING:
            raise Conflict(f"Request {request_id} has begun.", "Stop its batch instead.")
        if request.status != QUEUED:
            raise Conflict(f"Request {request_id} has ended already.")
        _cancel(transaction, clock(), caller.name, request_id, f"{caller.name} cancelled it.")


def overrule_requests(transaction: Transaction, view: View, stopped: Sequence[BatchRun]) -> None:
    """Keeps the requests that were made before a stop from lifting it.

    One that is queued ends now. One that is running goes on with its other work, and is given
    the report with which it ends if it would have to begin again.
    """
    for request in request_store.unfinished(transaction):
        if (proposal := proposal_of(request.selection)).undo:
            continue  # It lifts no stop.
        try:
            scope = scope_of(view.catalog, proposal.selection)
        except Refusal:
            continue  # Its run will be refused too.
        for run in filter(scope.has_run, stopped):
            if any(map(scope.has_job, view.catalog.jobs_by_batch[run.batch])):
                why = f"{run.describe(run.batch)} was stopped after this was asked for."
                why += " Ask again for what should still run."
                if request.status == QUEUED:
                    _cancel(transaction, view.now, OWN_TEAM, request.id, why)
                else:
                    _add_to_report(transaction, request.id, {"error": why})
                break


class RequestQueue:
    """A server's side of the requests, which run one at a time and in order."""

    def __init__(self, ledger: Ledger, clock: Clock, heartbeat_timeout: float) -> None:
        self._ledger, self._clock, self._timeout = ledger, clock, heartbeat_timeout

    def claim_next(self) -> ClaimedRequest | None:
        """Take the oldest request, unless a living server is running it."""
        with self._ledger.read() as transaction:
            if self._claimable(transaction) is None:
                return None
        with writing(self._ledger) as transaction:
            request, now = self._claimable(transaction), self._clock()
            if request is None:
                return None
            if request.report and "error" in request.report:
                _cancel(transaction, now, OWN_TEAM, request.id, request.report["error"])
                return None
            if request.tries >= MOST_TRIES:
                died = f"Its server died {MOST_TRIES} times while running it."
                report = RunReport(error=f"{died} Look at: qvault status")
                _end(transaction, request.id, now, report.as_json())
                return None
            left = _what_is_left(transaction, request)
            claim = ClaimedRequest(request.id, uuid4().hex, left, begun_by(request))
            leases.beat(transaction, claim.lease, now)
            request_store.change(
                transaction,
                request.id,
                status=RUNNING,
                owner=claim.owner,
                tries=request.tries + 1,
                # What a try has begun stays begun, even if the next try dies before it starts.
                selection=_as_stored(left),
                started_at=request.started_at or now,
            )
            if request.owner:
                leases.release(transaction, _lease(request.owner))
        return claim

    def carry_out(self, claim: ClaimedRequest, run: Callable[[], RunReport]) -> None:
        """Call `run`, and record how it ended. A run that was cancelled is queued again."""
        cut_short = False
        try:
            with repeating(lambda: self._renew(claim), self._timeout / 4):
                ran = run()
            report, cut_short = ran.as_json(), ran.cancelled and ran.exit_status != DONE
            report["left_out"] = list(dict.fromkeys(ran.refused.values()))
        except (Refusal, ProjectError) as error:
            report = {"exit_status": REFUSED, "error": str(error), "ways": ways_round(error)}
        except Exception as error:
            report = RunReport(error=redact(f"{type(error).__name__}: {error}")).as_json()
        with writing(self._ledger) as transaction:
            leases.release(transaction, claim.lease)
            if cut_short:
                request_store.queue_again(transaction, claim.request_id)
            else:
                _end(transaction, claim.request_id, self._clock(), report)

    @contextmanager
    def planned(
        self, claim: ClaimedRequest, transaction: Transaction, view: View
    ) -> Iterator[None]:
        """Around its run's planning: refuses work that was stopped since, or was not previewed.

        A stop takes the same lock, so it comes either before this check or after the plan.
        """
        request = request_store.numbered(transaction, claim.request_id)
        if request and request.report and "error" in request.report:
            raise Refusal(request.report["error"])
        plan_key, attempt = PlanKey(view), view.state.counters.get("attempt", 0)
        yield
        if claim.begun:
            view.scope.extra.update((job, run_id) for job, run_id in claim.begun.beyond)
            begun = claim.begun._replace(attempt=attempt, owed=_owed_in_scope(view))
        else:
            plan_key.check(claim.proposal.previewed)
            begun = _begun(view, attempt, plan_key.replay_before)
        _add_to_report(transaction, claim.request_id, {"begun": begun})

    def _renew(self, claim: ClaimedRequest) -> None:
        with suppress(VaultError), writing(self._ledger) as transaction:
            leases.beat(transaction, claim.lease, self._clock())

    def _claimable(self, transaction: Transaction) -> StoredRequest | None:
        request = request_store.oldest_unfinished(transaction)
        if request is None or request.status == QUEUED:
            return request
        living = leases.living_owners(transaction, self._clock(), self._timeout)
        return None if _lease(request.owner or "") in living else request


def request_json(request: StoredRequest) -> dict[str, Any]:
    done = request.status not in (QUEUED, RUNNING)
    report = (request.report or {}) if done else {}
    return {
        "requestId": request.id,
        "status": request.status,
        "done": done,
        "requester": request.requester,
        "selection": _shown(request.selection),
        "createdAt": iso(request.created_at),
        "startedAt": iso(request.started_at),
        "endedAt": iso(request.ended_at),
        "exitStatus": report.get("exit_status"),
        "error": report.get("error"),
        "jobs": report.get("jobs", []),
        "waiting": report.get("waiting", []),
        "leftOut": report.get("left_out", []),
    }


def begun_by(request: StoredRequest) -> Begun | None:
    row = (request.report or {}).get("begun")
    return Begun(*row) if row else None


def proposal_of(stored: dict[str, Any]) -> Proposal:
    fields: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()
    }
    undo, previewed = fields.pop("undo", ""), fields.pop("previewed", "")
    return Proposal(Selection(**fields), undo, previewed)


def _lease(owner: str) -> str:
    return f"request:{owner}"


def _as_stored(proposal: Proposal) -> dict[str, Any]:
    usual = asdict(Selection()) | {"undo": "", "previewed": ""}
    given = asdict(proposal.selection) | {"undo": proposal.undo, "previewed": proposal.previewed}
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in given.items()
        if value != usual[name]
    }


def _shown(stored: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in stored.items() if name != "previewed"}


def _what_is_left(transaction: Transaction, request: StoredRequest) -> Proposal:
    """What is left to ask for, given what an earlier try has done."""
    proposal = proposal_of(request.selection)
    statuses = request_store.attempt_statuses(transaction, request.owner) if request.owner else ()
    if proposal.undo or not (statuses or begun_by(request)):
        return proposal
    # Asking again as a person would repeat finished work; that is right only to resume a job.
    resumes = not statuses or "RUNNING" in statuses or "FAILED" in statuses
    changes: dict[str, Any] = {**_PLANNED_ONCE, "attended": proposal.selection.attended and resumes}
    return replace(proposal, selection=replace(proposal.selection, **changes))


def _begun(view: View, attempt: int, replay_before: int) -> Begun:
    last, scope = journal.last_replay(view), view.scope
    outlines = (news for news in view.state.changes.news if isinstance(news, ReplayOutline))
    return Begun(
        attempt,
        last.number if last and last.number != replay_before else 0,
        sorted({table for outline in outlines for table in outline.taken_back}),
        _owed_in_scope(view),
        [
            (name, run_id)
            for name, run_id in sorted(scope.extra)
            if not (scope.has_job(view.jobs[name]) and scope.has_run(view.state.run(run_id)))
        ],
    )


def _owed_in_scope(view: View) -> list[tuple[int, int]]:
    owed = Counter(
        run.id
        for (name, _), runs in view.board.owed.items()
        for run in runs
        if view.scope.has(view.jobs[name], run, cell := view.board.cell(name, run))
        and not cell.held
    )
    return sorted(owed.items())


def _add_to_report(
    transaction: Transaction, request_id: int, more: dict[str, Any], **columns: Any
) -> None:
    request = request_store.numbered(transaction, request_id)
    so_far = request.report if request and request.report else {}
    request_store.change(transaction, request_id, report=so_far | more, **columns)


def _end(transaction: Transaction, request_id: int, now: float, report: dict[str, Any]) -> None:
    status = _ENDINGS[report["exit_status"]]
    _add_to_report(transaction, request_id, report, status=status, ended_at=now)


def _cancel(transaction: Transaction, now: float, actor: str, request_id: int, why: str) -> None:
    report = {"exit_status": REFUSED, "error": why}
    _add_to_report(transaction, request_id, report, status=CANCELLED, ended_at=now)
    audit.note(transaction, now, actor, "run.cancel", str(request_id), why=why)
