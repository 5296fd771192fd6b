"""Times every page and preview of the console on a large project.

    python benchmarks/console.py [--jobs 2000] [--dates 365] [--during-run] [--keep DIR]

The last nights are played through the planner with made-up durations, and the earlier ones are
copies of the first of them. One night has failures, and one stale work. The server is
`qvault serve --edit`. `--during-run` times the pages again beside a real `qvault run`.
Each row is the time until the whole answer, and the exit status is 1 if any median is over a
second. A large preview shows its jobs, dates and tables before it has its button; that time has
a row of its own.
"""

import argparse
import heapq
import html
import random
import re
import sqlite3
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx
import psutil
import yaml

from vault_engine.app.lineage import column_graph
from vault_engine.app.vault import Vault
from vault_engine.deadlines.watch import judge
from vault_engine.ledger.log_row import LogRow
from vault_engine.ledger.log_store import copy_rows
from vault_engine.planner.planner import Planner
from vault_engine.planner.staleness import mark_stale
from vault_engine.planner.state import Control, Status
from vault_engine.planner.work import Result, Work
from vault_engine.runner.task import input_key

LIMIT = 1.0
DRAFT = ": its plan alone"
PLAYED = 3
LOGGED = 30
"""The nights for which the ledger has the statement log."""
STATEMENTS = 10
WORKERS = 8
COUNTERS = ("attempt", "ended")
LAYERS = ("land", "clean", "dim", "fact", "agg", "mart", "report", "export")
QVAULT = [sys.executable, "-m", "vault_console"]
ERROR = "Conversion Error: Could not convert string 'n/a' to DECIMAL(12,2)"


def write_project(root: Path, jobs: int, first: date, last: date) -> None:
    chance, width = random.Random(1), jobs // len(LAYERS)
    for depth, layer in enumerate(LAYERS):
        (root / "jobs" / layer).mkdir(parents=True)
        for number in range(width):
            parents = [f"{LAYERS[depth - 1]}.t{n}" for n in {number, chance.randrange(width)}]
            sql = _job_sql(f"{layer}.t{number}", parents if depth else [])
            (root / "jobs" / layer / f"t{number}.sql").write_text(sql)
    stages = {"land": LAYERS[:2], "model": LAYERS[2:5], "publish": LAYERS[5:]}
    watched = {f"report_{n}": {"jobs": [f"report/t{n}", f"export/t{n}"]} for n in range(6)}
    settings = {
        "workers": WORKERS,
        "batches": {
            "nightly": {
                "calendar": {"every": "day", "start": str(first), "end": str(last)},
                "stages": [{"name": name, "groups": list(some)} for name, some in stages.items()],
            }
        },
        "kpis": {name: each | {"finish_by": "06:00"} for name, each in watched.items()},
        "slas": {"morning": {"kpis": list(watched)}},
        "business_areas": watched,
    }
    (root / "vault.yaml").write_text(yaml.safe_dump(settings))


def _job_sql(table: str, parents: list[str]) -> str:
    today = "day = {{ business_date }}"
    rows = " UNION ".join(f"SELECT day, n FROM {parent} WHERE {today}" for parent in parents)
    statements = [
        f"CREATE TABLE IF NOT EXISTS {table} (day DATE, n INTEGER)",
        f"DELETE FROM {table} WHERE {today}",
        f"INSERT INTO {table} " + (rows or "SELECT {{ business_date }}, 1"),
        *(f"UPDATE {table} SET n = {n} WHERE {today}" for n in range(STATEMENTS - 3)),
    ]
    return ";\n".join(statements) + ";\n"


class History:
    """Plays nights on a clock of its own. `seconds` and `fails` say how each job goes."""

    def __init__(self, root: Path, seconds: Callable[[Work], float], fails: Callable[[Work], bool]):
        self.now = 0.0
        self.vault = Vault(root, clock=lambda: self.now)
        self._seconds, self._fails, self._chance = seconds, fails, random.Random(2)

    def play(self, start: float, workers: int = WORKERS) -> None:
        self.now, session = start, self.vault.planning.session()
        with session.writing(catch_up=True) as (connection, _):
            copy_rows(connection, list(self._night(session.planner, workers)))

    def _night(self, planner: Planner, workers: int) -> Iterator[LogRow]:
        going: list[tuple[float, int, float, Work]] = []
        while True:
            while len(going) < workers and (work := planner.take("history")):
                heapq.heappush(
                    going, (self.now + self._seconds(work), work.attempt, self.now, work)
                )
            if not going:
                return
            self.now, _, began, work = heapq.heappop(going)
            planner.view.now, failed = self.now, self._fails(work)
            rows = list(self._log(work, began, failed))
            yield from rows
            counts = (sum(row.rows_inserted or 0 for row in rows), 0, 0)
            note = f"statement {len(rows)} ({work.job.file}:{len(rows)}): {ERROR}" * failed
            planner.finish(work, Result(Status.FAILED if failed else Status.SUCCESS, note, counts))

    def _log(self, work: Work, began: float, failed: bool) -> Iterator[LogRow]:
        statements = work.job.statements[:3] if failed else work.job.statements
        step, run = (self.now - began) / len(statements), work.batch_run
        for index, each in enumerate(statements):
            error = ERROR if failed and each is statements[-1] else None
            count = 0 if error else self._chance.randrange(40_000, 60_000)
            yield LogRow(
                *(work.job.name, run.business_date, run.context, run.batch_id, each.number),
                *(each.tag, each.verb, "FAILED" if error else "SUCCESS"),
                *(began + index * step, began + (index + 1) * step),
                *(count * (each.verb == verb) for verb in ("INSERT", "UPDATE", "DELETE")),
                *(error, work.execution, work.attempt, work.attempt),
                *(each.fingerprint, work.job.fingerprint, input_key(work, each), True, False),
            )


def build(root: Path, jobs: int, dates: int) -> None:
    """The last date is left open, and the one before it has failed early on."""
    last = datetime.now(UTC).date() - timedelta(days=1)
    first, chance, copies = last - timedelta(days=PLAYED), random.Random(3), dates - PLAYED - 1
    write_project(root, jobs, first, last)
    history = History(
        root,
        lambda work: (
            (5 + random.Random(work.job.name).expovariate(1 / 40)) * chance.uniform(1, 1.3)
        ),
        lambda work: (
            work.batch_run.business_date == str(last - timedelta(days=1))
            and work.job.name in ("dim/t1", "dim/t7", "fact/t3")
        ),
    )
    midnight = datetime(first.year, first.month, first.day, tzinfo=UTC).timestamp()
    with history.vault as vault:
        with vault.planning.change() as view:  # Leaves the lower numbers for the copies.
            view.state.counters.update(run=copies)
            view.state.counters.update(dict.fromkeys(COUNTERS, copies * jobs))
            view.state.set_control(Control.PAUSED, "none", None)
        for night in range(PLAYED):
            history.play(midnight + (night + 1) * 86400 + 60)
        with vault.planning.change() as view:
            run = view.state.run(copies + 2)
            mark_stale(view, [(view.jobs[f"land/t{n}"], run) for n in range(2, 7)], "corrected")
        copy_first_night(vault.ledger.location, copies, jobs)
    settings = root / "vault.yaml"
    settings.write_text(settings.read_text().replace(str(first), str(first - timedelta(copies))))
    with Vault(root) as vault:  # As each of those nights would have.
        judge(vault.planning)
        began = time.process_time()
        column_graph(vault.catalog)
    print(f"Tracing all columns, as a first server does, took {time.process_time() - began:.0f} s.")


def copy_first_night(ledger: str, copies: int, jobs: int) -> None:
    """Copy number n lies n days before it."""
    changes = {
        "business_date": "date(business_date, -n || ' days')",
        "execution": "execution || n",
        "day": "day - n",
        "details": f"json_set(details, '$.attempt', details ->> 'attempt' - n * {jobs})",
        **{name: f'"{name}" - n * 86400' for name in ("at", "start", "end", "due")},
        **{name: f"{name} - n * 86400" for name in ("opened_at", "started_at", "ended_at")},
        **{name: f"{name} - n" for name in ("run_id", "batch_id")},
        **{name: f"{name} - n * {jobs}" for name in ("attempt", "first_attempt", "ended_order")},
    }
    with closing(sqlite3.connect(ledger)) as db, db:
        db.execute("PRAGMA cache_size = -400000")
        for table, rows, count, step in (
            ("runs", f"id = {copies + 1}", copies, 1),
            ("cells", f"run_id = {copies + 1}", copies, 0),
            ("attempts", f"run_id = {copies + 1}", copies, jobs),
            ("statement_log", f"attempt <= {(copies + 1) * jobs}", min(copies, LOGGED - PLAYED), 0),
            ("log_sums", "day = (SELECT min(day) FROM log_sums)", min(copies, 90), 0),
        ):
            columns = [row[1] for row in db.execute(f"PRAGMA table_info({table})")]
            values = [(changes | {"id": f"id - n * {step}"}).get(c, f'"{c}"') for c in columns]
            db.execute(f"CREATE TEMP TABLE night AS SELECT * FROM {table} WHERE {rows}")
            copy = f"INSERT INTO {table} SELECT {', '.join(values)} FROM night, (SELECT ? AS n)"
            db.executemany(copy, [(n,) for n in range(count, 0, -1)])
            db.execute("DROP TABLE night")


def pages(root: Path) -> dict[str, str]:
    calendar = yaml.safe_load((root / "vault.yaml").read_text())["batches"]["nightly"]["calendar"]
    last = date.fromisoformat(calendar["end"])
    run = "/run?batch=nightly&date={}".format
    return {
        "Tonight": "/",
        "Batches": "/batches",
        "One batch": "/batch?name=nightly",
        "A run, open": run(last),
        "A run, failed": run(last - timedelta(days=1)),
        "A run, done": run(calendar["start"]),
        "A run, one generation": run(last - timedelta(days=1)) + "&generation=5",
        "Jobs": "/jobs",
        "A job, failed": "/job?name=dim/t1",
        "A job, waiting": "/job?name=export/t1",
        "Health": "/job-health",
        "Health, 90 days": "/job-health?days=90",
        "Events": "/events",
        "Hub": "/hub",
        "Portal": "/portal",
        "Audit": "/audit",
        "Restate": "/restate",
        "Deadlines": "/deadlines",
        "A KPI": "/deadline?kind=kpi&name=report_1",
        "An SLA": "/deadline?kind=sla&name=morning",
        "Try": "/try",
        "A table": "/table?name=fact.t2",
        "A column": "/table?name=fact.t2&column=n",
        "The editor": "/edit?batch=nightly",
    }


@contextmanager
def started(root: Path, *arguments: str) -> Iterator["subprocess.Popen[str]"]:
    output = subprocess.PIPE if arguments[0] == "serve" else subprocess.DEVNULL
    with subprocess.Popen([*QVAULT, *arguments], cwd=root, stdout=output, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


class Timing(NamedTuple):
    wall: float
    cpu: float
    """The server's own, without its lookout's."""


class Visitor:
    def __init__(self, client: httpx.Client, server: int) -> None:
        self.client, self._server = client, psutil.Process(server)

    def cpu(self) -> float:
        return sum(self._server.cpu_times()[:2])

    def time(self, path: str, form: dict[str, str] | None = None, says: str = "") -> list[Timing]:
        """Until the first reply with an answer in it and, if that is a draft, until the last."""
        began, used, found = time.perf_counter(), self.cpu(), []
        while True:
            page = self.client.request("POST" if form else "GET", path, data=form)
            working = re.search('id="(working|tracing)"', page.raise_for_status().text)
            if not working or ('id="facts"' in page.text and not found):
                found.append(Timing(time.perf_counter() - began, self.cpu() - used))
            if not working:
                assert says in page.text, f"{path} does not say: {says}"
                return found

    def time_all(self, paths: dict[str, str], rounds: int) -> dict[str, list[Timing]]:
        """The pages take turns, so that each meets the ledger in many states."""
        times: dict[str, list[Timing]] = defaultdict(list)
        for _ in range(rounds):
            for name, path in paths.items():
                *drafts, whole = self.time(path)
                times[name].append(whole)
                for timing in drafts:
                    times[name + DRAFT].append(timing)
        return times

    def time_edit(self, changes: dict[str, str], rounds: int) -> list[Timing]:
        path = "/edit?batch=nightly"
        fields = re.findall(r'<input[^>]* name="(.*?)" value="(.*?)"', self.client.get(path).text)
        form = {name: html.unescape(value) for name, value in fields} | {"timing": "calendar"}
        return [self.time(path, form | changes, "The project is valid")[0] for _ in range(rounds)]


def previews(root: Path) -> dict[str, str]:
    calendar = yaml.safe_load((root / "vault.yaml").read_text())["batches"]["nightly"]["calendar"]
    done = date.fromisoformat(calendar["end"]) - timedelta(days=2)
    rerun = "/preview?mode=rerun&batch=nightly&date={}".format
    return {
        "Rerun one job": rerun(done) + "&job=fact/t5",
        "Rerun one stage": rerun(done) + "&stage=land",
        "Rerun the first date": rerun(calendar["start"]),
        "Rerun a recent date": rerun(done),
        "Restate what is stale": "/preview?mode=stale",
        "Undo a date": f"/preview?mode=undo&date={done}",
        "Run what is due": "/preview?mode=run",
        "What if": "/what-if?takes=fact/t2&takes_value=2x",
    }


def measure(root: Path, rounds: int, during_run: bool) -> dict[str, list[Timing]]:
    began, paths = time.perf_counter(), pages(root)
    with started(root, "serve", "--edit", "--port", "0") as server:
        assert server.stdout
        [url] = re.findall(r"http://[\d.:]+", server.stdout.readline())[:1]
        with httpx.Client(base_url=url, timeout=300, trust_env=False) as client:
            visitor, took = Visitor(client, server.pid), time.perf_counter() - began
            print(f"The server gave its address after {took:.1f} s ({visitor.cpu():.1f} s of CPU).")
            times = {"The first page": visitor.time("/")}
            times |= visitor.time_all(paths, rounds)
            few = -(-rounds // 3)
            times |= visitor.time_all(previews(root), few)
            times["Edit a calendar"] = visitor.time_edit({"calendar.end": ""}, few)
            context = {"context.0.there": "1", "context.0.name": "region", "context.0.value": "eu"}
            times["Add a context"] = visitor.time_edit(context, few)
            if during_run:
                with started(root, "run", "--workers", "1") as run:
                    while "Running now" not in client.get("/").text and run.poll() is None:
                        time.sleep(0.5)
                    during = visitor.time_all(paths, rounds)
                    if run.poll() is not None:
                        sys.exit("The run ended before the pages were timed. Give fewer --rounds.")
                times |= {f"{name} (running)": each for name, each in during.items()}
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--dates", type=int, default=365)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--during-run", action="store_true", help="It changes a kept project.")
    parser.add_argument("--keep", type=Path, help="Build the project here, or use the one there.")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        root = options.keep or Path(scratch)
        if not (root / "vault.yaml").exists():
            build(root, options.jobs, options.dates)
            print(f"Building the project took {time.process_time():.0f} s of CPU.")
        times = measure(root, options.rounds, options.during_run)
    print(f"{'ms':40}{'wall':>16}{'server CPU':>16}\n{'':40}" + f"{'median':>8}{'worst':>8}" * 2)
    for name, timings in times.items():
        figures = (f(each) for each in zip(*timings, strict=True) for f in (statistics.median, max))
        print(f"{name:40}" + "".join(f"{seconds * 1000:8.0f}" for seconds in figures))
    slow = [name for name, each in times.items() if statistics.median(t.wall for t in each) > LIMIT]
    print(f"Over {LIMIT:g} s: {'; '.join(slow) or 'none'}.")
    return int(bool(slow))


if __name__ == "__main__":
    sys.exit(main())
