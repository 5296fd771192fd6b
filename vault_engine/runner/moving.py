"""Carries out the planner's moves on the checkpoint store: keep, restore, measure and forget."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from vault_engine.catalog.model import JobKind
from vault_engine.common.errors import Refusal, VaultError
from vault_engine.common.secrets import redact
from vault_engine.planner.history.away import tables_away, unchecked_since
from vault_engine.planner.history.model import (
    ANY_SNAPSHOT,
    NO_TABLE,
    Arrival,
    Away,
    Checkpoint,
    Errand,
    Keep,
    Move,
    TableState,
    Taken,
)
from vault_engine.planner.view import View
from vault_engine.planner.wording.refusals import (
    TableDisturbed,
    cannot_go_back,
    changed_outside,
    changed_while_away,
)
from vault_engine.runner.cancellation import Cancellation
from vault_engine.runner.command_job import end_leftovers_of
from vault_engine.runner.task import Task
from vault_engine.warehouse.base import Purpose, Warehouse
from vault_engine.warehouse.checkpoints import CheckpointStore, Presence, Restore
from vault_engine.warehouse.shared import SharedWarehouse


def prepare(task: Task) -> Arrival:
    """Makes a job's tables ready. Never raises."""
    if task.work.job.kind in (JobKind.COMMAND, JobKind.PYTHON):
        # A program that outlived its worker could write to them after they have gone back.
        end_leftovers_of(task)
    return _carry_out(
        task.warehouse, task.purpose, task.work.moves, task.cancellation, task.before_work
    )


def run_errand(warehouse: Warehouse, errand: Errand, before_work: Callable[[], None]) -> Arrival:
    """Never raises, and cannot be cancelled: a run that is stopped still brings its tables home."""
    purpose = Purpose("qvault", execution=_execution(errand.number), attempt=errand.number)
    return _carry_out(warehouse, purpose, errand.moves, Cancellation(), before_work, errand.lost)


def digests_of(warehouse: Warehouse, tables: Collection[str]) -> dict[str, str]:
    """In a session of its own, which no job's settings or failure have touched."""
    if not tables:
        return {}
    with warehouse.session(Purpose("qvault")) as session:
        return {table: session.checkpoints.digest(table) for table in tables}


def check_ahead(warehouse: Warehouse, view: View, before: Mapping[str, Away]) -> None:
    """Raises Refusal unless the tables that have been sent back since `before` can go."""
    homes = {t: away.home for t, away in tables_away(view).items() if away != before.get(t)}
    if not homes:
        return
    with warehouse.session(Purpose("qvault")) as session:
        store = session.checkpoints
        for table, home in homes.items():
            if _is_in_the_way(
                store, Move(table, to=home, may_be_view=view.shapes.may_be_view(table))
            ):
                raise Refusal(*cannot_go_back(table))
        for table, expected in unchecked_since(view, before).items():
            if store.digest(table) not in expected:
                raise TableDisturbed(table)


def mend_keys(warehouse: Warehouse) -> list[str]:
    """Returns what to tell of the foreign keys that going back has left suspended."""
    with warehouse.session(Purpose("qvault")) as session:
        waiting = session.checkpoints.mend_keys()
    return [
        f"Caution: rows of {table} refer to rows that their parent table no longer has. Its "
        "foreign key is suspended until a run finds that they all have one."
        for table in (name.replace('"', "") for name in waiting)
    ]


def forget(warehouse: Warehouse, snapshots: Iterable[Checkpoint]) -> None:
    by_table = defaultdict(list)
    for each in snapshots:
        by_table[each.table].append(each.name)
    with warehouse.session(Purpose("qvault")) as session:
        for table, names in by_table.items():
            session.checkpoints.forget(table, names)


def _execution(errand: int) -> str:
    return f"errand {errand}"


def _carry_out(
    warehouse: Warehouse,
    purpose: Purpose,
    moves: Sequence[Move],
    cancellation: Cancellation,
    before_work: Callable[[], None],
    lost_errands: Iterable[int] = (),
) -> Arrival:
    try:
        before_work()
        warehouse.end_lost_work()
        for number in lost_errands if isinstance(warehouse, SharedWarehouse) else ():
            assert isinstance(warehouse, SharedWarehouse)
            warehouse.shut_out(_execution(number), number)
        with warehouse.session(purpose) as session, cancellation.interruptible(session.cancel):
            return make_moves(session.checkpoints, moves)
    except VaultError as error:
        return Arrival(fault=redact(str(error)))
    except Exception as error:
        return Arrival(fault=redact(f"{type(error).__name__}: {error}"))


def make_moves(store: CheckpointStore, moves: Sequence[Move]) -> Arrival:
    """Every table is saved and checked before any is changed."""
    kept: dict[str, Taken | None] = {}
    out_of_reach: set[str] = set()

    def take(move: Move, keep: Keep) -> Taken | None:
        found = store.keep(
            move.table, keep.name, max_rows=keep.max_rows, only_added_to=move.only_added_to
        )
        if found is None or found.digest == NO_TABLE:
            presence = store.presence(move.table)
            if presence is Presence.OUT_OF_REACH or _hides_rows(move, presence):
                out_of_reach.add(move.table)
                found = None
        kept[keep.name] = Taken(found.rows, found.bytes, found.digest) if found else None
        return kept[keep.name]

    def stopped(fault: str) -> Arrival:
        return Arrival(fault=fault, untouched=True, out_of_reach=frozenset(out_of_reach))

    for move in moves:
        for keep in move.saves:
            taken = take(move, keep)
            if taken and keep.expected and taken.digest not in keep.expected:
                if not keep.is_home:
                    # The operator may yet mend the table, and the next try must see that.
                    store.forget(move.table, [keep.name])
                return stopped(" ".join(changed_outside(move.table)))
        if any(keep.is_home and kept[keep.name] is None for keep in move.saves) or _is_in_the_way(
            store, move
        ):
            out_of_reach.add(move.table)
            return stopped(" ".join(cannot_go_back(move.table)))
        if move.found_as and not _is_as_left(store, move):
            return stopped(changed_while_away(move.table))
    store.restore([Restore(m.table, *m.to) for m in moves if m.to and m.to != TableState()])
    for move in moves:
        if move.checkpoint:
            take(move, move.checkpoint)
    digests = {move.table: store.digest(move.table) for move in moves if move.measure}
    no_tables = (table for table, digest in digests.items() if digest == NO_TABLE)
    missing = frozenset(t for t in no_tables if store.presence(t) is Presence.MISSING)
    return Arrival(kept, digests, missing=missing, out_of_reach=frozenset(out_of_reach))


def _hides_rows(move: Move, presence: Presence) -> bool:
    """Whether jobs write through a view, to rows that are in some other table."""
    return presence is Presence.VIEW and not move.may_be_view


def _is_in_the_way(store: CheckpointStore, move: Move) -> bool:
    """Whether it is to lose rows, and the store would see no table to take them from."""
    to = move.to
    by_sql = to and not to.snapshot and (to.empty or to.then)
    return bool(by_sql) and _hides_rows(move, store.presence(move.table))


def _is_as_left(store: CheckpointStore, move: Move) -> bool:
    digest = store.digest(move.table)
    in_a_snapshot = ANY_SNAPSHOT in move.found_as and digest in store.digests(move.table)
    return digest in move.found_as or in_a_snapshot
