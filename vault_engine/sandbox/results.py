"""What a sandbox found, as plain values."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

Row = Mapping[str, object]


@dataclass(frozen=True)
class JobOutcome:
    """How a job fared for one date. With `--empty` there is one for each statement that failed."""

    job: str
    business_date: str | None
    status: Literal["SUCCESS", "FAILED", "SKIPPED"]
    statement: int | None = None
    error: str | None = None
    file: str = ""
    line: int = 1
    context: Mapping[str, str] = field(default_factory=dict)
    note: str = ""
    """Why it was skipped, or what it had to say."""
    committed: bool = False
    """All its rows are in its tables, though a check may have failed."""


@dataclass(frozen=True)
class Sample:
    """One row that differs."""

    change: Literal["added", "removed", "changed"]
    before: Row | None
    after: Row | None


@dataclass(frozen=True)
class TableDifference:
    """How a table in the sandbox differs from the real one."""

    table: str
    rows_before: int = 0
    rows_after: int = 0
    rows_added: int = 0
    rows_removed: int = 0
    rows_changed: int = 0
    is_new: bool = False
    key: list[str] = field(default_factory=list)
    """The columns on which rows were matched."""
    columns_added: list[str] = field(default_factory=list)
    columns_removed: list[str] = field(default_factory=list)
    columns_retyped: list[str] = field(default_factory=list)
    types: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    """For each of those three kinds of column: its type before and after."""
    columns_changed: dict[str, int] = field(default_factory=dict)
    """In how many rows each column has another value."""
    columns_ignored: dict[str, str] = field(default_factory=dict)
    """Those whose new values differ from run to run anyway: `run_time` or `generated`."""
    samples: list[Sample] = field(default_factory=list)

    @property
    def differs(self) -> bool:
        rows = self.rows_added or self.rows_removed or self.rows_changed
        return bool(rows or self.types or self.is_new)


@dataclass(frozen=True)
class ColumnReach:
    """What is made from a column that a chosen job would alter."""

    table: str
    column: str
    certain: list[str]
    possible: list[str]
    """Those beyond a step whose lineage is not known."""


@dataclass
class Trial:
    """The outcome of `qvault try`."""

    empty: bool = False
    chosen: list[str] = field(default_factory=list)
    """The jobs that were named or had changed."""
    jobs: list[JobOutcome] = field(default_factory=list)
    tables: list[TableDifference] = field(default_factory=list)
    not_compared: dict[str, str] = field(default_factory=dict)
    """By table: why."""
    reaches: list[ColumnReach] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    kept: str | None = None
    """Where the sandbox is, if it was kept."""

    @property
    def failures(self) -> list[JobOutcome]:
        return [outcome for outcome in self.jobs if outcome.status == "FAILED"]

    def exit_status(self, *, fail_on_diff: bool = False) -> int:
        differs = any(table.differs for table in self.tables) or bool(self.not_compared)
        return int(bool(self.failures) or (fail_on_diff and differs))

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, found: Mapping[str, Any]) -> "Trial":
        """Reads what `qvault try --json` printed."""
        given = {each.name: found[each.name] for each in fields(cls)}
        given["jobs"] = [JobOutcome(**each) for each in found["jobs"]]
        given["reaches"] = [ColumnReach(**each) for each in found["reaches"]]
        given["tables"] = [
            TableDifference(**each | {"samples": [Sample(**row) for row in each["samples"]]})
            for each in found["tables"]
        ]
        return cls(**given)


@dataclass(frozen=True)
class RowMismatch:
    """How a table differs from what a test expects, in the columns that the test names."""

    table: str
    columns: list[str]
    missing: list[Row]
    unexpected: list[Row]
    matched: int


@dataclass(frozen=True)
class UnitTestResult:
    """The outcome of one file under tests/."""

    name: str
    file: str
    status: Literal["PASSED", "FAILED", "ERROR"]
    """ERROR if the test itself is at fault."""
    errors: list[str] = field(default_factory=list)
    mismatches: list[RowMismatch] = field(default_factory=list)
    seconds: float = 0.0
