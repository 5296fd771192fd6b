"""Lets the runs of one process share a warehouse that is a file, which admits only one opener."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

from vault_engine.catalog.project import Project
from vault_engine.warehouse.base import Purpose, Session, Waiting, Warehouse
from vault_engine.warehouse.opening import open_warehouse


@dataclass
class _File:
    turn: threading.Lock = field(default_factory=threading.Lock)
    warehouse: Warehouse | None = None
    borrowers: int = 0
    locks: defaultdict[str, threading.RLock] = field(
        default_factory=lambda: defaultdict(threading.RLock)
    )


class Lender:
    """The file is open from the first run's start to the last one's end."""

    def __init__(self) -> None:
        self._files: dict[str, _File] = {}

    def open(self, project: Project, waiting: Waiting) -> Warehouse:
        settings = project.settings.warehouse
        if settings.file(project.root) is None:
            return open_warehouse(project, waiting)
        file = self._files.setdefault(repr(settings), _File())
        with file.turn:
            file.warehouse = file.warehouse or open_warehouse(project, waiting)
            file.borrowers += 1
            return _Borrowed(file, file.warehouse)


class _Borrowed(Warehouse):
    def __init__(self, file: _File, warehouse: Warehouse) -> None:
        self._file, self._warehouse = file, warehouse

    def connect(self, purpose: Purpose) -> Session:
        return self._warehouse.connect(purpose)

    def lent(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return self._warehouse.lent()

    @contextmanager
    def exclusively(self, name: str) -> Iterator[None]:
        with self._file.locks[name]:
            yield

    @contextmanager
    def sole_session(self, name: str) -> Iterator[Session]:
        with self.exclusively(name), self._warehouse.sole_session(name) as session:
            yield session

    def close(self) -> None:
        with self._file.turn:
            self._file.borrowers -= 1
            if not self._file.borrowers:
                self._file.warehouse = None
                self._warehouse.close()
