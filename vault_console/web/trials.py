"""`qvault try` from the browser.

It runs as the command itself, in a process of its own: a sandbox changes the working folder, and
attaches a DuckDB file that this server may have open for a run.
"""

import json
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from starlette.responses import Response

from vault_console.cli import trial_report
from vault_console.web.rendering import link
from vault_console.web.slow_answers import in_time, still_working
from vault_console.web.visit import Visit
from vault_engine.app.access import record
from vault_engine.app.vault import Vault
from vault_engine.common.errors import Refusal
from vault_engine.common.refusals import Conflict, NotFound
from vault_engine.planner.selection import Selection, select_jobs
from vault_engine.reports.console.corrections import changed_jobs
from vault_engine.sandbox.results import Trial

TRIALS_KEPT = 10
GRACE_SECONDS = 10


@dataclass
class TrialProcess:
    """One `qvault try`, and what came of it."""

    number: int
    nonce: str
    requester: str
    job: str
    first: str
    empty: bool
    started_at: float
    process: subprocess.Popen[str]
    says: list[str] = field(default_factory=list)
    """What it has written to its standard error, such as why it waits."""
    ended_at: float | None = None
    trial: Trial | None = None
    error: str = ""


class Trials:
    """This server's latest trials. One runs at a time. Safe to share between threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._numbers = count(1)
        self.latest: list[TrialProcess] = []

    def start(
        self, vault: Vault, requester: str, nonce: str, job: str, first: str, *, empty: bool
    ) -> TrialProcess:
        """A repeated `nonce` gets the first trial."""
        with self._lock:
            for each in self.latest:
                if nonce and each.nonce == nonce:
                    return each
                if each.ended_at is None:
                    raise Conflict(f"Trial {each.number} is running.", "Let it end, or stop it.")
            number, project = next(self._numbers), vault.project
            details = {"job": job, "first": first, "empty": empty}
            record(vault, requester, "try", str(number), **{k: v for k, v in details.items() if v})
            words = [f"--env={project.environment}", "try", "--json", *["--empty"] * empty]
            words += [*[f"--from={first}"] * bool(first), *["--", job] * bool(job)]
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "vault_console", "-C", str(project.root), *words],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
            )
            new = TrialProcess(number, nonce, requester, job, first, empty, vault.clock(), process)
            self.latest = [new, *self.latest[: TRIALS_KEPT - 1]]
        threading.Thread(target=_follow, args=(new, vault), name="qvault-try", daemon=True).start()
        return new

    def numbered(self, number: int | None) -> TrialProcess:
        for each in self.latest:
            if each.number == number:
                return each
        raise NotFound(
            "That trial is no longer kept.",
            f"A server keeps its last {TRIALS_KEPT}, until it stops.",
        )

    def close(self) -> None:
        for each in self.latest:
            each.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                each.process.wait(GRACE_SECONDS)
            each.process.kill()


def _follow(running: TrialProcess, vault: Vault) -> None:
    with running.process as process:
        assert process.stdout and process.stderr
        listener = threading.Thread(target=running.says.extend, args=(process.stderr,), daemon=True)
        listener.start()
        printed = process.stdout.read()
        listener.join()
    try:
        answer = json.loads(printed)
        if "tables" in answer:
            running.trial = Trial.from_json(answer)
        else:
            running.error = running.error or f"{answer['error']} {answer.get('fix') or ''}".strip()
    except (ValueError, KeyError, TypeError):
        said = "".join(running.says[-20:]).strip()
        running.error = running.error or said or f"It ended with status {process.returncode}."
    finally:
        running.ended_at = vault.clock()


def _trials(visit: Visit) -> Trials:
    trials: Trials = visit.request.app.state.trials
    return trials


def changes(visit: Visit) -> Response:
    vault = visit.vault
    changed = in_time(visit, lambda: changed_jobs(vault.planning))
    if changed is None:
        return still_working(visit, "Try a change")
    return visit.page("try", changed=changed, trials=_trials(visit).latest, refresh=0)


def start(visit: Visit) -> Response:
    job, first = visit.fields.typed("job") or "", visit.fields.typed("first") or ""
    empty = bool(visit.fields.text("empty"))
    if job:
        select_jobs(visit.vault.catalog, Selection(jobs=(job,)))
    if empty and first:
        raise Refusal("Empty tables have no dates.", "Leave out the date, or untick the box.")
    nonce = visit.fields.text("nonce") and repr((visit.fields.text("nonce"), job, first, empty))
    started = _trials(visit).start(visit.vault, visit.who.name, nonce, job, first, empty=empty)
    return visit.done("", link("/trial", id=started.number))


def stop(visit: Visit) -> Response:
    running = _trials(visit).numbered(visit.fields.number("id"))
    if running.ended_at is not None:
        raise Conflict(f"Trial {running.number} has ended already.")
    record(visit.vault, visit.who.name, "try.stop", str(running.number))
    running.error = f"{visit.who.name} stopped it."
    running.process.terminate()
    return visit.done(f"Trial {running.number} is being stopped.")


def trial(visit: Visit) -> Response:
    """For operators alone, as it shows rows of the warehouse."""
    found = _trials(visit).numbered(visit.fields.number("id"))
    going = found.ended_at is None
    return visit.page("trial", found=found, going=going, words=trial_report, refresh=int(going))
