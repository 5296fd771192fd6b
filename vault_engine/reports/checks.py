"""What data checks have found."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from vault_engine.checks.findings import CheckFinding, CheckStatus
from vault_engine.ledger import check_store
from vault_engine.ledger.database import Ledger, Transaction


class CheckResult(NamedTuple):
    """A finding, with the attempt that made it."""

    attempt: int
    job: str
    batch: str
    business_date: str | None
    context: str
    at: float
    position: int
    """The attempt's `ended_order`."""
    finding: CheckFinding


def checks_of(ledger: Ledger, attempt_ids: Iterable[int]) -> list[CheckResult]:
    with ledger.read() as transaction:
        return _in_order(check_store.of_attempts(transaction, list(attempt_ids)))


def warnings_of(transaction: Transaction, attempt_ids: Collection[int]) -> list[CheckResult]:
    """The checks that those attempts did not pass, and that did not stop them."""
    rows = check_store.not_passed_after(transaction, min(attempt_ids) - 1) if attempt_ids else []
    return _in_order(row for row in rows if row["attempt"] in attempt_ids and not row["blocking"])


def checks_after(ledger: Ledger, position: int, limit: int = 1000) -> list[CheckResult]:
    """The results of up to `limit` attempts that ended after that `position`."""
    with ledger.read() as transaction:
        return _in_order(check_store.ended_after(transaction, position, limit))


def latest_checks(
    ledger: Ledger, job: str | None = None, business_date: str | None = None, limit: int = 200
) -> list[CheckResult]:
    """Each check's latest result for each date and context, among the `limit` most recent."""
    with ledger.read() as transaction:
        found = _in_order(check_store.latest(transaction, job, business_date, limit))
    return list({(r.job, r.business_date, r.context, r.finding.name): r for r in found}.values())


def _in_order(rows: Iterable[check_store.CheckRow]) -> list[CheckResult]:
    return sorted(map(_result, rows), key=lambda result: (result.position, result.finding.name))


def _result(row: check_store.CheckRow) -> CheckResult:
    finding = CheckFinding._make(row[name] for name in CheckFinding._fields)
    attempt = {name: row[name] for name in CheckResult._fields if name != "finding"}
    return CheckResult(**attempt, finding=finding._replace(status=CheckStatus(finding.status)))
