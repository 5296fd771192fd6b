"""A quicker way to write Dagster's event log on SQLite. It uses Dagster's private API."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

import dagster as dg
from dagster._core.storage.event_log import SqliteEventLogStorage
from dagster._core.storage.event_log.schema import AssetKeyTable, SqlEventLogStorageTable
from dagster._core.storage.event_log.sqlite.sqlite_event_log import INDEX_SHARD_NAME
from dagster._serdes import ConfigurableClassData
from sqlalchemy import Connection, Engine, StaticPool, bindparam, create_engine, event, func, select

_ADD_EVENT = SqlEventLogStorageTable.insert()
_LAST_EVENT = select(func.max(SqlEventLogStorageTable.c.id))
_ADD_ASSET = AssetKeyTable.insert()
_UPDATE_ASSET = AssetKeyTable.update().where(AssetKeyTable.c.asset_key == bindparam("key"))
_SCHEMA = "SELECT sql FROM sqlite_master WHERE name NOT LIKE 'sqlite_%' ORDER BY type = 'index'"
_COMMON = (
    dg.DagsterEventType.ASSET_MATERIALIZATION,
    dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED,
)


class OpenEventLog(SqliteEventLogStorage):
    """Dagster's own files, kept open: it would connect, and read the schema, for every event.

    For a process that makes one run and ends.
    """

    def __init__(self, base_dir: str, inst_data: ConfigurableClassData | None = None) -> None:
        self._engines: dict[str, Engine] = {}
        self._tables: set[str] = set()
        self._columns: set[str] = set()
        super().__init__(base_dir, inst_data)

    @classmethod
    def from_config_value(  # type: ignore[override]
        cls, inst_data: ConfigurableClassData | None, config_value: dict[str, str]
    ) -> "OpenEventLog":
        return cls(config_value["base_dir"], inst_data)

    def store_event(self, event: dg.EventLogEntry) -> None:
        """The same rows as Dagster writes, without building new statements for each table."""
        happened = event.dagster_event
        if not (happened and happened.event_type in _COMMON):
            super().store_event(event)
            return
        row = self._event_to_row(event)
        with self.run_connection(event.run_id) as connection:
            connection.execute(_ADD_EVENT, row)
        with self.index_transaction() as connection:
            event_id = connection.execute(_ADD_EVENT, row).lastrowid
            self._store_asset_event_tags(connection, [event], [event_id])
            latest = self._get_asset_entry_values(event, event_id, True)
            if not connection.execute(_UPDATE_ASSET, latest | {"key": row["asset_key"]}).rowcount:
                connection.execute(_ADD_ASSET, latest | {"asset_key": row["asset_key"]})

    def get_maximum_record_id(self) -> int | None:
        with self.index_connection() as connection:
            last: int | None = connection.scalar(_LAST_EVENT)
        return last

    def has_table(self, table_name: str) -> bool:
        if table_name not in self._tables and super().has_table(table_name):
            self._tables.add(table_name)
        return table_name in self._tables

    def dispose(self) -> None:
        super().dispose()
        for engine in self._engines.values():
            engine.dispose()

    def _has_asset_key_col_on_connection(self, conn: Connection, column_name: str) -> bool:
        if column_name in self._columns or super()._has_asset_key_col_on_connection(
            conn, column_name
        ):
            self._columns.add(column_name)
        return column_name in self._columns

    @contextmanager
    def _connect(self, shard: str) -> Iterator[Connection]:
        with self._db_lock:
            if shard not in self._engines:
                engine = create_engine(
                    self.conn_string_for_shard(shard),
                    poolclass=StaticPool,
                    connect_args={"timeout": 60, "check_same_thread": False},
                )
                event.listen(engine, "connect", _skip_disk_flushes)
                if not self._make_like_index(shard):
                    self._initdb(engine)
                self._engines[shard] = engine
            with self._engines[shard].begin() as connection:
                yield connection

    def _make_like_index(self, shard: str) -> bool:
        """Dagster would load all its migrations, twice, to make the file of each run."""
        with (
            closing(sqlite3.connect(self.path_for_shard(INDEX_SHARD_NAME), 60)) as index,
            closing(sqlite3.connect(self.path_for_shard(shard), 60, isolation_level=None)) as new,
        ):
            try:
                (version,) = index.execute("SELECT version_num FROM alembic_version").fetchall()
                new.execute("PRAGMA journal_mode = WAL")
                new.execute("BEGIN IMMEDIATE")
                if not new.execute(_SCHEMA).fetchone():
                    for (sql,) in index.execute(_SCHEMA):
                        new.execute(sql)
                    new.execute("INSERT INTO alembic_version VALUES (?)", version)
                new.execute("COMMIT")
            except (sqlite3.Error, ValueError):
                return False
        return True


def _skip_disk_flushes(connection: sqlite3.Connection, _: object) -> None:
    # A power cut may then cost the last events, which the sync sensor reports again.
    connection.execute("PRAGMA synchronous = NORMAL")
