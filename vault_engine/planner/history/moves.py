"""Brings each table to the state in which a job must find it, and home again afterwards."""

from collections.abc import Iterable, Iterator

from vault_engine.catalog.model import Job
from vault_engine.planner import reasons
from vault_engine.planner.history import checkpoints, journal
from vault_engine.planner.history.away import away_of, new_snapshot, put_away, tables_away
from vault_engine.planner.history.model import ANY_SNAPSHOT, Arrival, Away, Errand, Move, TableState
from vault_engine.planner.history.trails import cut_for_reader, unseen_writes
from vault_engine.planner.state import REPLAYED, BatchRun, Control
from vault_engine.planner.view import View
from vault_engine.planner.waits import Cause, Wait


def table_waits(view: View, job: Job, run: BatchRun) -> Iterator[Wait]:
    """A table moves only while no job uses it."""
    for table, (away, _) in _to_be_moved(view, job, run).items():
        if away.fault:
            yield Wait(Cause.REFUSED, reasons.TableStuck(table, away.fault))
        elif away.mover:
            yield Wait(Cause.OVERLAP, reasons.TableMoving(table), live=True)
        for user, theirs in _running_users(view, table):
            why = reasons.TableInUse(table, user.name, theirs, writes=table in user.targets)
            yield Wait(Cause.OVERLAP, why, on=(user.name, theirs.context))


def claim_moves(view: View, job: Job, run: BatchRun, owner: str) -> dict[str, Move]:
    moves = {}
    for table, (away, past) in _to_be_moved(view, job, run).items():
        if past and not away.home.snapshot:
            keep = new_snapshot(view, table)._replace(is_home=True)
            away = away._replace(
                home=away.home._replace(snapshot=keep.name), saves=(*away.saves, keep)
            )
        to = away.home.and_then(past or TableState())
        moves[table] = _claim(view, table, away, to, owner)._replace(measure=bool(past))
    return moves


def claim_errand(view: View, owner: str, *, idle: bool) -> Errand | None:
    """Tables that are going back for good and, once there is nothing else to do, all others."""
    due = {
        table: away
        for table, away in tables_away(view).items()
        if (idle or away.urgent)
        and not (away.mover or away.fault or any(_running_users(view, table)))
    }
    if not due:
        return None
    number = view.state.next("attempt")
    moves = (
        _claim(view, table, away._replace(errand=number), away.home, owner)._replace(
            measure=_is_watched(view, table, away)
        )
        for table, away in due.items()
    )
    return Errand(number, tuple(moves), frozenset(away.errand for away in due.values()) - {0})


def _claim(view: View, table: str, away: Away, to: TableState, owner: str) -> Move:
    """Should this run die, the table is either as it was or as `to` leaves it."""
    to_a_snapshot = to.snapshot and not (to.empty or to.then)
    known = away.found_as or any(keep.is_home for keep in away.saves)
    either = (*away.found_as, ANY_SNAPSHOT) if to_a_snapshot and known else ()
    put_away(view, table, away._replace(mover=owner, shows=None, found_as=either))
    is_view = view.shapes.may_be_view(table)
    return Move(table, away.saves, to, found_as=away.found_as, may_be_view=is_view)


def arrive(view: View, moves: Iterable[Move], arrival: Arrival, *, on_errand: bool) -> None:
    """A job's own failure says why its moves failed. An errand's is kept with its tables."""
    for table in arrival.out_of_reach:
        checkpoints.note_out_of_reach(view, table)
    for move in moves:
        for keep in move.saves:
            if keep.name in arrival.kept and arrival.kept[keep.name] is None:
                journal.note_too_large(view, move.table, keep.name)
        away = away_of(view, move.table) if move.to else None
        if away is None:
            continue
        away = away._replace(mover="", errand=0)
        if arrival.fault and move.table in arrival.out_of_reach:
            put_away(view, move.table, None)
        elif arrival.fault:
            away = away._replace(found_as=move.found_as) if arrival.untouched else away
            put_away(view, move.table, away._replace(fault=arrival.fault if on_errand else ""))
        elif (move.to, move.saves) == (away.home, away.saves):
            put_away(view, move.table, None)
            if move.table in arrival.digests:
                journal.note_digest(view, move.table, arrival.digests[move.table])
        else:
            found_as = tuple(filter(None, [arrival.digests.get(move.table)]))
            away = away._replace(shows=move.to, urgent=on_errand, found_as=found_as)
            put_away(view, move.table, away)


def writers_of_errands(view: View) -> Iterator[tuple[Job, BatchRun]]:
    """For each table that waits for a run to bring it home: a job of its, and its latest date."""
    for table, away in tables_away(view).items():
        for job in () if away.fault or away.mover else view.jobs.values():
            if table in (*job.targets, *job.scratch):
                yield from ((job, run) for run in view.state.latest_runs(job.batch, 1))
                break


def movers(view: View) -> set[str]:
    return {away.mover for away in tables_away(view).values()} - {""}


def release_tables(view: View, lost: set[str]) -> None:
    """Frees the tables that runs which have died were moving."""
    for table, away in tables_away(view).items():
        if away.mover in lost:
            put_away(view, table, away._replace(mover=""))


def _to_be_moved(view: View, job: Job, run: BatchRun) -> dict[str, tuple[Away, TableState | None]]:
    """Each with the past state that the job must see, or None for its rightful one."""
    past = dict(_past_states(view, job, run))
    if not past and not view.state.controls(Control.AWAY):
        return {}
    found: dict[str, tuple[Away, TableState | None]] = {}
    for table in sorted(job.tables):
        away, state = away_of(view, table), past.get(table)
        if state and away and away.home.snapshot and away.shows == away.home.and_then(state):
            continue
        if state or away:
            found[table] = (away or Away(), state)
    return found


def _past_states(view: View, job: Job, run: BatchRun) -> Iterator[tuple[str, TableState]]:
    for table in view.ties[job].sees_other_dates:
        replayed = view.board.cell(job.name, run).redo in REPLAYED
        unseen = unseen_writes(view, table, job, run, replayed=replayed)
        if unseen and (cut := cut_for_reader(view, table, unseen, run)):
            yield table.name, cut.state


def _running_users(view: View, table: str) -> Iterator[tuple[Job, BatchRun]]:
    for name, runs in view.board.running.items():
        if runs and table in view.jobs[name].tables:
            yield view.jobs[name], runs[0]


def _is_watched(view: View, table: str, away: Away) -> bool:
    return away.urgent and away.home != TableState() and bool(journal.table_before(view, table))
