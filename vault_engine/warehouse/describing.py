"""Asks the warehouse for the columns of many tables at once."""

from collections import defaultdict
from collections.abc import Collection

from vault_engine.sql.model import SqlContext
from vault_engine.sql.names import canonical, name_parts
from vault_engine.warehouse.base import Session

_MOST_NAMED = 200


def column_types(
    session: Session, context: SqlContext, tables: Collection[str] | None = None
) -> dict[str, dict[str, str]]:
    """By canonical name: each stored column name's type, in order, for these tables or for all.

    Views count. Those in another database than the warehouse's are left out.
    """
    narrowed = ""
    if tables and len(tables) <= _MOST_NAMED:
        names = (f"lower({session.literal(name_parts(table)[-1])})" for table in tables)
        narrowed = f"AND lower(table_name) IN ({', '.join(names)})"
    rows = session.query(
        "SELECT table_schema, table_name, column_name, data_type FROM information_schema.columns "
        "WHERE table_catalog = current_database() AND lower(table_schema) NOT IN "
        f"('information_schema', 'pg_catalog', '{session.control_schema}') {narrowed} "
        "ORDER BY ordinal_position"
    )
    fold = context.dialect.fold if context.dialect.ignores_case else str
    stored: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for schema, table, column, kind in rows:
        stored[fold(schema), fold(table)][column] = kind
    found = {canonical(parts, context): columns for parts, columns in stored.items()}
    return found if tables is None else {table: found[table] for table in tables if table in found}
