"""The tables that Query Vault keeps in the warehouse's `qvault` schema."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime

from vault_engine.common.errors import Refusal
from vault_engine.warehouse.base import Session, Warehouse, WarehouseError

FORMAT = 2

_PERIOD = {"business_date": "DATE", "period": "VARCHAR", "context": "VARCHAR"}
_SPAN = {"started_at": "TIMESTAMP", "ended_at": "TIMESTAMP", "run_seconds": "DOUBLE"}
_LOG = {
    "job": "VARCHAR",
    **_PERIOD,
    "batch_id": "BIGINT",
    "statement": "INTEGER",
    "tag": "VARCHAR",
    "mode": "VARCHAR",
    "status": "VARCHAR",
    **_SPAN,
    "rows_inserted": "BIGINT",
    "rows_updated": "BIGINT",
    "rows_deleted": "BIGINT",
    "error": "VARCHAR",
    "execution": "VARCHAR",
    "attempt": "BIGINT",
    "first_attempt": "BIGINT",
    "statement_key": "VARCHAR",
    "job_key": "VARCHAR",
    "input_key": "VARCHAR",
    "repeatable": "BOOLEAN",
    "uncertain": "BOOLEAN",
}
_RUN = {"batch": "VARCHAR", **_PERIOD, "batch_id": "BIGINT", "stage": "VARCHAR"}

_RECEIPT = dict.fromkeys(("target", "path", "digest", "mark"), "VARCHAR")
_SINCE_FORMAT_2 = {
    "checkpoints": {
        **dict.fromkeys(("target", "name", "digest"), "VARCHAR"),
        "row_count": "BIGINT",
        "byte_count": "BIGINT",
        "design": "VARCHAR",
        "copy_name": "VARCHAR",
        "step": "INTEGER",
        "sums": "VARCHAR",
        "origins": "VARCHAR",
    },
    "checkpoint_files": {"name": "VARCHAR", **_RECEIPT},
    "rejected_rows": {
        "job": "VARCHAR",
        **_PERIOD,
        "batch_run": "BIGINT",
        "attempt": "BIGINT",
        "rejected_at": "TIMESTAMP",
        "check_name": "VARCHAR",
        "row_values": "VARCHAR",
    },
    "ledger_copy": {
        "ledger_id": "VARCHAR",
        "revision": "BIGINT",
        "part": "INTEGER",
        "changes": "VARCHAR",
    },
}

TABLES: Mapping[str, Mapping[str, str]] = {
    "statement_log": _LOG,
    "setup_log": _LOG,
    "loaded_files": _RECEIPT,
    "batch_control": {**_RUN, "status": "VARCHAR", "batch_status": "VARCHAR", **_SPAN},
    "job_info": {**_RUN, "job": "VARCHAR", "status": "VARCHAR", **_SPAN, "note": "VARCHAR"},
    "ledgers": {"ledger_id": "VARCHAR", "revision": "BIGINT"},
    "claims": {"environment": "VARCHAR", "database_name": "VARCHAR"},
    "fences": {
        "execution": "VARCHAR",
        "attempt": "BIGINT",
        "session_id": "BIGINT",
        "raised_at": "TIMESTAMP",
    },
    **_SINCE_FORMAT_2,
    # Last, so that its row shows that all the others exist.
    "warehouse_info": {"warehouse_id": "VARCHAR", "format": "INTEGER"},
}


def read_identity(session: Session) -> str | None:
    """The id that ties the warehouse to its ledger. None if no run has prepared this warehouse."""
    query = f"SELECT warehouse_id, format FROM {session.control_table('warehouse_info')} ORDER BY 1"
    try:
        rows = session.query(query)
    except WarehouseError:
        if not session.has_control_table("warehouse_info"):
            return None
        rows = session.query(query)  # Another run may have created it just now.
    if rows and rows[0][1] > FORMAT:
        raise Refusal(
            f"The warehouse's log has format {rows[0][1]}, and this Query Vault knows only up to "
            f"{FORMAT}.",
            "Upgrade Query Vault.",
        )
    return str(rows[0][0]) if rows else None


def create(session: Session, warehouse: Warehouse, identity: str) -> None:
    """Prepare a warehouse that no run has used."""
    last = insert_sql(session, "warehouse_info", [(identity, FORMAT)])
    _create_tables(session, warehouse, TABLES, last)


def upgrade(session: Session, warehouse: Warehouse) -> None:
    """Bring an earlier release's tables up to FORMAT. If it is cut short, it can be done again."""
    info = session.control_table("warehouse_info")
    is_old = f"SELECT 1 FROM {info} WHERE format < {FORMAT}"
    if session.query(is_old):
        with warehouse.exclusively("upgrade"):
            if session.query(is_old):
                last = f"UPDATE {info} SET format = {FORMAT}"
                _create_tables(session, warehouse, _SINCE_FORMAT_2, last)


def _create_tables(session: Session, warehouse: Warehouse, names: Iterable[str], last: str) -> None:
    types = warehouse.column_types
    if session.dialect.rolls_back_ddl:
        session.begin()
    try:
        session.create_schema_for(f"{session.control_schema}.warehouse_info")
        for name in names:
            table = session.control_table(name)
            columns = (f"{column} {types.get(kind, kind)}" for column, kind in TABLES[name].items())
            session.query(f"CREATE TABLE IF NOT EXISTS {table} ({', '.join(columns)})")
            if column := warehouse.indexes.get(name):
                session.query(f"CREATE INDEX ON {table} ({column})")
        session.commit(last)
    except WarehouseError:
        session.rollback()
        raise


def insert_sql(session: Session, table: str, rows: Iterable[Sequence[object]]) -> str:
    source = session.rows_source([session.row_literal(map(_storable, row)) for row in rows])
    return f"INSERT INTO {session.control_table(table)} {source}"


def bulk_insert_sql(session: Session, table: str, rows: Sequence[Sequence[object]]) -> str:
    source = session.bulk_source(TABLES[table], [[*map(_storable, row)] for row in rows])
    if source is None:
        return insert_sql(session, table, rows)
    return f"INSERT INTO {session.control_table(table)} {source}"


def list_sql(session: Session, values: Iterable[object]) -> str:
    return f"({', '.join(session.literal(_storable(value)) for value in values)})"


def period_values(business_date: str | None, context: str) -> tuple[date | None, str | None, str]:
    return date.fromisoformat(business_date[:10]) if business_date else None, business_date, context


def span_values(started_at: float | None, ended_at: float | None) -> tuple[object, ...]:
    seconds = None if started_at is None or ended_at is None else round(ended_at - started_at, 6)
    return utc(started_at), utc(ended_at), seconds


def utc(instant: float | None) -> datetime | None:
    return None if instant is None else datetime.fromtimestamp(instant, UTC).replace(tzinfo=None)


def _storable(value: object) -> object:
    """Replaces NULs and broken Unicode, which a database may quote in an error but not store."""
    if isinstance(value, str) and not (value.isascii() and "\0" not in value):
        return value.replace("\0", "\ufffd").encode(errors="replace").decode()
    return value
