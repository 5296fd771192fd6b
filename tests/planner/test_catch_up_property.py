"""Whatever goes wrong on the way, a catch-up leaves the tables of a plain date-by-date loop."""

import sqlite3
from dataclasses import replace

import pytest

from tests.planner.bad_week import Week, seeds
from vault_engine.planner import source_rules
from vault_engine.planner.beginning import begin
from vault_engine.planner.explanations import unfinished_work
from vault_engine.planner.history.model import Errand
from vault_engine.planner.judging import Judge
from vault_engine.planner.replay import plan_replay
from vault_engine.planner.replay_steps import ReplayStep
from vault_engine.planner.selection import Selection
from vault_engine.planner.state import Status
from vault_engine.planner.work import Result
from vault_engine.runner.moving import make_moves
from vault_engine.runner.report import RunReport
from vault_engine.warehouse.checkpoints import Presence, Snapshot

ONCE_WRONG = (1255, 1465, 1711, 1775, 2394)


@pytest.fixture
def checked_shortcuts(monkeypatch):
    """Wherever the planner spares itself a rule, the rule itself must agree."""
    standing = Judge.standing

    def checked(judge, job, run):
        view = judge.view
        if quick := source_rules.next_source(view, job, run):
            assert quick in source_rules.source_waits(view, job, run)
        for table in view.shapes.written_sources(job):
            if source_rules._is_delivered(view, run, table):
                assert (
                    source_rules._written_supply(view, job, run, table) == source_rules._DELIVERED
                )
        if view.ties[job].keeps_to_its_date:
            replay = plan_replay(view, [ReplayStep(job, run, view.board.cell(job.name, run).redo)])
            assert (len(replay.steps), replay.taken_back, replay.inexact) == (1, set(), {})
        return standing(judge, job, run)

    monkeypatch.setattr(Judge, "standing", checked)


@pytest.mark.parametrize("seed", seeds("0:4"))
def test_on_duckdb(project, seed):
    Week(project, seed).live()


@pytest.mark.parametrize("seed", [*seeds("100:130"), *ONCE_WRONG])
def test_with_statements_interleaved_at_random(project, seed, checked_shortcuts):
    week = InterleavedWeek(project, seed)
    week.live()
    week.database.close()


class InterleavedWeek(Week):
    """Drives the planner itself, over SQLite, so that the seed also decides who runs when."""

    def create_tables(self):
        self.database, self.progress = self.blank_database(), {}
        self.store = ListStore(self.database)
        self.database.executescript(";".join(self.model.ddl()))

    def blank_database(self):
        return sqlite3.connect(":memory:")

    def sql(self, text):
        return self.database.execute(text).fetchall()

    def run(self, *jobs, **selection):
        with self.project.vault() as vault:
            session, running = vault.planning.session(), {}
            with session.writing(catch_up=True) as (_, view):
                begin(view, Selection(jobs=jobs, **selection), {})
                planner = session.planner
                for _ in range(20_000):
                    if self.rng.random() < 0.5 or not running:
                        if work := planner.errand("test", idle=False) or planner.take("test"):
                            running[id(work)] = self._carry_out(planner, work)
                        elif not running and (errand := planner.errand("test", idle=True)):
                            running[id(errand)] = self._carry_out(planner, errand)
                        elif not running:
                            break
                    key = self.rng.choice(list(running))
                    if next(running[key], "ended"):
                        del running[key]
                assert not running, "the run does not end"
                assert all(each.stuck for each in planner.standings.values()), "a deadlock"
                unfinished = unfinished_work(planner)
            return RunReport(list(session.saved.attempts.values()), unfinished)

    def _carry_out(self, planner, claimed):
        """Yields wherever another job could get a turn."""
        work = claimed
        if work.moves:
            arrival = make_moves(self.store, work.moves)
            yield
            if isinstance(work, Errand):
                return planner.errand_ended(work, arrival)
            if not (work := planner.prepared(work, arrival)):
                return None
        result = yield from self._statements(work)
        digests = {table: self.store.digest(table) for table in work.measured}
        yield
        planner.finish(work, replace(result, digests=digests))
        return None

    def _statements(self, work):
        job = next(job for job in self.model.jobs if job.name == work.job.name)
        day, region = work.values["business_date"], work.values["context"].get("region", "all")
        key = (work.execution, work.since)
        first, inputs = self.progress.get(key, (0, None))
        if first and inputs != (work.inputs, work.marks):
            if not work.starts_afresh and first > 1:
                return Result(Status.IN_DOUBT, "its inputs have changed", start_over=True)
            first = 0
        for number, sql in list(enumerate(self.model.plain_sql(job, day, region)))[first:]:
            self.progress[key] = (number, (work.inputs, work.marks))
            if self.sql(sql.replace("error(", "(")):
                return Result(Status.FAILED, "injected", wrote=number > 0)
            yield
        return Result(Status.SUCCESS)


class ListStore:
    """Stands for a warehouse's checkpoint store, with each snapshot as a list of rows."""

    def __init__(self, database):
        self.database, self.snapshots = database, {}

    def rows(self, table):
        return sorted(self.database.execute(f"SELECT * FROM {table}"))

    def presence(self, table):
        return Presence.TABLE

    def digest(self, table):
        return repr(self.rows(table))

    def keep(self, table, name, **_):
        rows = self.snapshots.setdefault(name, self.rows(table))
        return Snapshot(len(rows), 0, repr(rows))

    def restore(self, places):
        for place in places:
            if place.snapshot or place.empty:
                self.database.execute(f"DELETE FROM {place.table}")
            rows = self.snapshots[place.snapshot] if place.snapshot and not place.empty else []
            self.database.executemany(f"INSERT INTO {place.table} VALUES (?, ?, ?)", rows)
            for sql in place.then:
                self.database.execute(sql.replace("DATE '", "'"))
