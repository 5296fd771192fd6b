"""Connects to an extract's database, and explains whatever goes wrong there."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import sqlalchemy
from sqlalchemy import URL, Connection, NullPool, exc

from vault_engine.common.errors import JobError, MissingExtra, VaultError
from vault_engine.common.secrets import remember, remember_url
from vault_engine.loads.arrow.spool import spool
from vault_engine.loads.extracts.sources import PostgresSource, source_at
from vault_engine.sql.placeholders import Values

_URL_FIX = (
    "Write it as DIALECT://USER:PASSWORD@HOST:PORT/DATABASE, "
    "with the password's punctuation percent-encoded."
)


class Extraction:
    """One run of one query. Every method raises JobError, and only that."""

    def __init__(self, url: str, root: Path) -> None:
        remember_url(url)
        self._source = source_at(parsed := parse_url(url), root)
        self.place = URL.create(
            parsed.drivername, None, None, parsed.host, parsed.port, parsed.database
        ).render_as_string()
        """The database, without anything that could be a secret."""
        self._driver: object = None
        self._cancelled = False

    def save(self, query: str, values: Values, folder: Path) -> None:
        """Writes the query's rows to files in `folder`. It commits nothing at the source."""
        connection = self._connect()
        try:
            self._driver = connection.connection.driver_connection
            spool(self._until_cancelled(self._source.batches(connection, query, values)), folder)
        except VaultError:
            raise
        except Exception as error:  # Each driver has errors of its own.
            raise JobError(
                f"The query on {self.place} failed, and nothing was written: {_said(error)}. "
                "Correct the `query` or, if the connection broke, run the job again."
            ) from None
        finally:
            self._driver = None
            connection.invalidate()
            with suppress(Exception):
                connection.close()

    def cancel(self) -> None:
        self._cancelled = True
        if driver := self._driver:
            with suppress(Exception):
                self._source.interrupt(driver)

    def _until_cancelled(self, batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
        for batch in batches:
            if self._cancelled:
                raise JobError("The extract was cancelled.")
            yield batch

    def _connect(self) -> Connection:
        url = self._source.url
        try:
            return sqlalchemy.create_engine(url, poolclass=NullPool, hide_parameters=True).connect()
        except exc.NoSuchModuleError:
            raise JobError(
                f"SQLAlchemy has no dialect `{url.drivername}`. Correct the start of the `extract` "
                "URL, or install that database's SQLAlchemy package."
            ) from None
        except ImportError as error:
            if isinstance(self._source, PostgresSource):
                raise JobError(
                    str(MissingExtra(f"{self.place} needs psycopg", "postgres"))
                ) from None
            raise JobError(
                f"{self.place} needs the driver `{error.name or error}`, which is not installed. "
                "Install it with pip, or name another in the URL, as in mysql+pymysql://."
            ) from None
        except Exception as error:
            raise JobError(
                f"Cannot connect to {self.place}: {_said(error)}. "
                "Check the host, port, database, user and password in the `extract` URL."
            ) from None


def parse_url(text: str) -> URL:
    try:
        url = sqlalchemy.make_url(text)
    except (exc.ArgumentError, ValueError):
        url = None
    if url is None or "@" in (url.host or ""):
        # Any part of it may be the password.
        raise JobError(f"`extract` is not a database URL. {_URL_FIX}")
    remember([url.password])
    return url


def _said(error: Exception) -> str:
    lines = str(getattr(error, "orig", None) or error).strip().splitlines()
    kept = (line.strip() for line in lines if line.strip(" ^") and not line.startswith("LINE "))
    return " ".join(dict.fromkeys(kept)).rstrip(".")
