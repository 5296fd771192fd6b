"""Lets a page answer at once, however long its report takes to work out."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, TypeVar

from starlette.responses import Response

from vault_console.web.visit import Visit
from vault_engine.common.refusals import Throttled

PATIENCE_SECONDS = 0.7
AGAIN_SECONDS = 0.3
LATER_PATIENCE = 4
"""A page that asks again has something on show, and each reply to it would slow the work."""
KEPT_SECONDS = 20.0
"""How long an answer waits for the page that asked to come back for it."""
MOST_AT_ONCE = 3

Answer = TypeVar("Answer")
Drafted = Callable[[Callable[[Answer], None]], Answer]
"""Work that may hand a draft of its answer to the function that it is given."""


class SlowAnswers:
    """Works out each answer on a thread, and hands it over once. Safe to share between threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._futures: dict[Hashable, Future[Any]] = {}
        self._drafts: dict[Hashable, Future[Any]] = {}
        self._ended_at: dict[Hashable, float] = {}

    def get(self, key: Hashable, work: Drafted[Answer], share: float = 1) -> Answer | None:
        """Its draft, or None, if it is not ready yet: ask again. Raises what `work` raised."""
        with self._lock:
            for old, at in list(self._ended_at.items()):
                if time.monotonic() - at > KEPT_SECONDS:
                    self._forget(old)
            share *= LATER_PATIENCE if key in self._futures else 1
            future: Future[Answer] = self._futures.get(key) or self._start(key, work)
            draft: Future[Answer] = self._drafts[key]
        wait(
            [future] if draft.done() else [future, draft], share * PATIENCE_SECONDS, FIRST_COMPLETED
        )
        if not future.done():
            return draft.result() if draft.done() else None
        with self._lock:
            if self._futures.get(key) is future:
                self._forget(key)
        return future.result()

    def _start(self, key: Hashable, work: Drafted[Any]) -> Future[Any]:
        if len(self._futures) - len(self._ended_at) >= MOST_AT_ONCE:
            cause = f"The server is working out {MOST_AT_ONCE} other long answers."
            raise Throttled(cause, "Try again when one of them has come.", 5)
        future = self._futures[key] = Future[Any]()
        draft = self._drafts[key] = Future[Any]()

        def run() -> None:
            try:
                answer, error = work(draft.set_result), None
            except Exception as raised:
                answer, error = None, raised
            with self._lock:
                self._ended_at[key] = time.monotonic()
                if error:
                    future.set_exception(error)
                else:
                    future.set_result(answer)

        # Not a pool's thread, for which a server that is stopping would wait.
        threading.Thread(target=run, name="qvault-answer", daemon=True).start()
        return future

    def _forget(self, key: Hashable) -> None:
        del self._futures[key], self._drafts[key], self._ended_at[key]


def in_time(visit: Visit, work: Callable[[], Answer], share: float = 1) -> Answer | None:
    """The answer for this address. If there is none yet, reply with `still_working`.

    For what is only one part of a page, give the `share` of the page's time that it may take.
    """
    return drafted_in_time(visit, lambda _: work(), share)


def drafted_in_time(visit: Visit, work: Drafted[Answer], share: float = 1) -> Answer | None:
    answers: SlowAnswers = visit.request.app.state.slow_answers
    url = visit.request.url
    return answers.get((visit.vault, url.path, url.query), work, share)


def still_working(visit: Visit, title: str) -> Response:
    return visit.page("working", title=title, back=visit.back, refresh=AGAIN_SECONDS)
