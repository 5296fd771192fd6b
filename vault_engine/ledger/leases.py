"""Who is running jobs, and whether they still live."""

import os
import socket
from contextlib import suppress
from functools import cache

from sqlalchemy import Connection, delete, select

from vault_engine.ledger.tables import core as tables
from vault_engine.ledger.writes import upsert

_RESIDENT = "resident:"


def resident(name: str) -> str:
    """The lease of a resident worker, which only says that it lives. Its runs have their own."""
    return _RESIDENT + name


def beat(connection: Connection, owner: str, now: float) -> None:
    """Take out or renew the lease under which `owner` runs all its jobs."""
    pid = os.getpid()
    now, machine = _now_and_here(connection, now)
    row = {"id": owner, "machine": machine, "pid": pid, "heartbeat_at": now}
    upsert(connection, tables.workers, [row | {"process_started": _process_started(pid)}])


def release(connection: Connection, owner: str) -> None:
    connection.execute(delete(tables.workers).filter_by(id=owner))


def all_owners(connection: Connection) -> set[str]:
    """Everyone who holds a lease, living or dead."""
    return set(connection.scalars(select(tables.workers.c.id)))


def living_owners(connection: Connection, now: float, timeout: float) -> set[str]:
    return {name for name in _living(connection, now, timeout) if not name.startswith(_RESIDENT)}


def has_resident(connection: Connection, now: float, timeout: float) -> bool:
    return any(name.startswith(_RESIDENT) for name in _living(connection, now, timeout))


def _living(connection: Connection, now: float, timeout: float) -> set[str]:
    """An owner is dead once its heartbeat is late, or at once if its process here is gone."""
    now, machine = _now_and_here(connection, now)
    return {
        row.id
        for row in connection.execute(select(tables.workers))
        if now - row.heartbeat_at <= timeout
        and (row.machine != machine or _process_started(row.pid) == row.process_started)
    }


def running_jobs(connection: Connection, now: float, timeout: float) -> bool:
    """Whether some living run has a job going."""
    return not job_owners(connection).isdisjoint(living_owners(connection, now, timeout))


def job_owners(connection: Connection) -> set[str]:
    """Those with a job on record as going, living or dead."""
    attempts = tables.attempts.c
    going = attempts.ended_order.is_(None), attempts.status == "RUNNING"
    return set(connection.scalars(select(attempts.owner).where(*going)))


def _now_and_here(connection: Connection, now: float) -> tuple[float, str]:
    """Machines that share a ledger go by its clock, and may be clones that share a name."""
    if connection.dialect.name == "sqlite":
        return now, _machine()
    query = "SELECT extract(epoch FROM clock_timestamp())"
    return float(connection.exec_driver_sql(query).scalar_one()), f"{_machine()} {_boot()}"


@cache
def _boot() -> str:
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as source:
        return source.read().strip()
    return ""


@cache
def _machine() -> str:
    """Containers can share a host name without sharing process ids."""
    namespace = ""
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace}".strip()


def _process_started(pid: int) -> float | None:
    """Tells a process from a later one with the same id. None if it has ended."""
    import psutil

    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        # On Linux the creation time moves when the clock is set; the time since boot does not.
        return round(process.create_time() - (psutil.boot_time() if psutil.LINUX else 0), 1)
    except psutil.NoSuchProcess:
        return None
