"""Judges what a second run of a job would do, by playing its statements' effects in order."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vault_engine.sql.consumption import with_consumption
from vault_engine.sql.model import (
    PASSING,
    Action,
    Clearing,
    Condition,
    DateColumns,
    DateFilter,
    DateRows,
    Effect,
    Kind,
    Statement,
    Traits,
)

_REBUILDS = (Action.CREATE, Action.REPLACE, Action.CLEAR, Action.DROP)
_KEEPS_ROWS = (Action.ENSURE, Action.ALTER)
_PLAIN_DELETE = re.compile(r"DELETE\s+FROM\b(?!.*\b(USING|RETURNING)\b)", re.IGNORECASE | re.DOTALL)


class _OldRows(NamedTuple):
    """Rows that a table held before this run."""

    table: str
    earlier: bool = False
    """None of them belongs to the business date."""


Origins = dict[_OldRows, bool]
"""The old rows that went into a table, and whether they went through a computation."""


def infer_traits(statements: Sequence[Statement]) -> Traits:
    play = _Play()
    for statement in _committed(statements):
        play.number = statement.number
        if statement.unresolved:
            play.object(f"cannot be analysed: {statement.unresolved}")
        for effect in statement.effects:
            play.apply(effect)
    play.check_moves()
    targets = {name: t for name, t in play.tables.items() if t.is_target and _lasts(name)}
    sound = bool(targets) and not play.objection
    dated = sound and all(table.replaces_date() for table in targets.values())
    chained = any(name in play.read_beyond_date for name in targets)
    known = not any(s.unresolved for s in statements if s.enabled)
    carried = play.read_beyond_date.union(
        rows.table for table in targets.values() for rows in table.origins
    )
    simple = {name: table for name, table in targets.items() if known and name not in carried}
    traits = Traits(
        repeatable=not play.objection,
        why_not_repeatable=play.objection,
        by_date=dated and not chained,
        narrowed_by=_common(table.narrowed_by for table in targets.values())
        if targets and known
        else frozenset(),
        only_appends=not chained
        and known
        and all(table.only_gains_rows() for table in targets.values()),
        chained=dated and chained,
        clears={
            name: cleared
            for name, table in targets.items()
            if (cleared := table.cleared or table.cleared_for_context)
            and (cleared is Clearing.DATE or not table.comes_from(name))
        },
        writes=frozenset(targets),
        replaces=frozenset(
            name
            for name, table in simple.items()
            if table.cleared is Clearing.ALL or table.is_emptied_for_context()
        ),
        dates={
            name: rows
            for name, table in simple.items()
            if table.keeps_to_its_delete() and (rows := date_rows(statements, name))
        },
    )
    return with_consumption(traits, statements)


def date_rows(statements: Sequence[Statement], table: str) -> DateRows | None:
    """The first DELETE of the business date's rows, if it can run on its own for any date."""
    for statement in statements:
        plain = statement.enabled and _PLAIN_DELETE.match(statement.text)
        for effect in statement.effects if plain and len(statement.effects) == 1 else ():
            if effect.table == table and effect.on_date and not (effect.inputs or effect.keyed):
                return DateRows(effect.dated_by, statement.number)
    return None


@dataclass(slots=True)
class _Table:
    is_target: bool = False
    fresh: bool = False
    """It holds nothing from before this run."""
    filled: bool = True
    cleared: Clearing | None = None
    changes: list[Effect] = field(default_factory=list)
    origins: Origins = field(default_factory=dict)
    feeds: set[str] = field(default_factory=set)

    @property
    def deletes(self) -> list[Effect]:
        return [e for e in self.changes if e.action is Action.DELETE and e.certain]

    @property
    def lost_date(self) -> bool:
        return any(delete.on_date for delete in self.deletes)

    @property
    def cleared_for_context(self) -> Clearing | None:
        for delete in self.deletes:
            if delete.conditions and not delete.keyed and all(map(_is_context, delete.conditions)):
                return Clearing.DATE if delete.on_date else Clearing.ALL
        return None

    def comes_from(self, name: str) -> bool:
        return any(origin.table == name for origin in self.origins)

    def replaces_date(self) -> bool:
        return self.lost_date and all(
            effect.on_date
            or effect.action is Action.APPEND
            or (effect.action in _KEEPS_ROWS and not effect.inputs)
            for effect in self.changes
        )

    @property
    def row_changes(self) -> list[Effect]:
        return [e for e in self.changes if e.action not in _KEEPS_ROWS or e.inputs]

    def is_emptied_for_context(self) -> bool:
        if self.cleared_for_context is not Clearing.ALL:
            return False
        first = self.row_changes[0]
        return first.action is Action.DELETE and self.narrowed_by == frozenset(first.contexts)

    def keeps_to_its_delete(self) -> bool:
        """It deletes the date's rows first, and then changes none but those that it adds.

        That the rows which it adds belong to the date is checked as it runs.
        """
        if not self.replaces_date():
            return False
        delete, *rest = self.row_changes
        if delete.action is not Action.DELETE or not delete.certain:
            return False
        whole = all(map(_is_context, delete.conditions))
        return all(
            effect.action is Action.APPEND
            or (
                whole
                and not {*effect.dated_by}.isdisjoint(delete.dated_by)
                and {*effect.contexts}.issuperset(delete.contexts)
            )
            for effect in rest
        )

    def has_lost(self, columns: DateColumns) -> bool:
        """Whether a read with these filters finds no row from before this run."""
        exact = {column for column, how in columns if how is DateFilter.EXACT}
        return any(not exact.isdisjoint(delete.dated_by) for delete in self.deletes)

    def only_gains_rows(self) -> bool:
        return all(effect.action in (Action.APPEND, *_KEEPS_ROWS) for effect in self.changes)

    @property
    def narrowed_by(self) -> frozenset[str] | None:
        """Rows that it adds after a DELETE are taken to belong where that one made room."""
        replaces = bool(self.deletes)
        effects = (e for e in self.row_changes if not (replaces and e.action is Action.APPEND))
        return _common(frozenset(effect.contexts) for effect in effects)


class _Play:
    def __init__(self) -> None:
        self.tables: dict[str, _Table] = {}
        self.number = 0
        self.objection = ""
        self.read_beyond_date: set[str] = set()
        self.taken: dict[_OldRows, set[str]] = {}
        """Where old rows have gone so far."""
        self.moves: list[tuple[int, Effect, set[str]]] = []

    def object(self, why: str) -> None:
        self.objection = self.objection or f"statement {self.number} {why}"

    def table(self, name: str) -> _Table:
        if name not in self.tables:
            self.tables[name] = _Table(fresh=not _lasts(name), filled=_lasts(name))
        return self.tables[name]

    def apply(self, effect: Effect) -> None:
        if effect.other:
            self._exchange(effect)
            return
        name, table = effect.table, self.table(effect.table)
        origins, feeds = self._trace(effect)
        spares_earlier = effect.on_date or (effect.action is Action.APPEND and table.lost_date)
        self._note_move(effect, spares_earlier)
        if effect.action in _REBUILDS and effect.certain:
            self._rebuild(table, effect)
        elif effect.action is Action.APPEND or (effect.action is Action.ENSURE and table.fresh):
            self._append(table, effect, origins, feeds)
        elif effect.action in (Action.UPDATE, Action.MERGE) or effect.accumulates:
            self._update(table, effect)
        elif effect.action in (Action.DELETE, Action.ENSURE):
            origins = {}
        if effect.whole_date and effect.certain:
            table.cleared = table.cleared or Clearing.DATE
        table.is_target = effect.action is not Action.DROP or (
            table.is_target and not effect.certain
        )
        table.changes.append(effect)
        table.feeds |= feeds
        for origin, computed in origins.items():
            # A table's earlier dates stay put only while the job keeps to its own date.
            kept = origin.table != name or (spares_earlier and not table.fresh)
            rows = origin if kept else _OldRows(name)
            table.origins[rows] = table.origins.get(rows, False) or computed
            self.taken.setdefault(origin, set()).add(name)
        self._check_self_feeding(name, table.origins.get(_OldRows(name), False))

    def check_moves(self) -> None:
        """A table that is read and then changed gives a second run something else to read."""
        for number, effect, takers in self.moves:
            self.number, name, source = number, effect.table, self.tables[effect.table]
            kept = sorted(t for t in takers if self.tables[t].is_target and _outlasts(t))
            if effect.action in (Action.APPEND, Action.MERGE, Action.UPDATE):
                if rebuilt := [t for t in kept if self.tables[t].fresh or self.tables[t].deletes]:
                    self.object(
                        f"changes {name} after {rebuilt[0].lstrip(PASSING)} was built from it"
                    )
            elif effect.action is Action.RENAME:
                if not source.is_target:
                    self.object(f"moves the only copy of {name} to {effect.other}")
            elif kept or not source.comes_from(name):
                self.object(f"removes rows from {name} that the job has already read")

    def _note_move(self, effect: Effect, spares_earlier: bool) -> None:
        takers = set(self.taken.get(_OldRows(effect.table), ()))
        if not spares_earlier:
            takers.update(self.taken.get(_OldRows(effect.table, earlier=True), ()))
        takers.discard(effect.table)
        if takers and effect.action not in _KEEPS_ROWS:
            self.moves.append((self.number, effect, takers))

    def _trace(self, effect: Effect) -> tuple[Origins, set[str]]:
        origins: Origins = {}
        feeds: set[str] = set()
        for name, _, earlier, columns in effect.inputs:
            source = self.table(name)
            feeds |= {name, *source.feeds}
            found = dict(source.origins)
            if not source.fresh and not source.has_lost(columns):
                self.read_beyond_date.add(name)
                found.setdefault(_OldRows(name, earlier or source.cleared is Clearing.DATE), False)
            for origin, computed in found.items():
                origins[origin] = origins.get(origin, False) or computed or effect.computes
        return origins, feeds

    def _rebuild(self, table: _Table, effect: Effect) -> None:
        table.fresh, table.origins, table.feeds = True, {}, set()
        table.filled = effect.filled and effect.action in (Action.CREATE, Action.REPLACE)
        if effect.action is not Action.CREATE:
            table.cleared = Clearing.ALL
        table.changes.clear()

    def _append(self, table: _Table, effect: Effect, origins: Origins, feeds: set[str]) -> None:
        if not effect.filled:
            return
        replaces = any(self._makes_room(delete, effect, feeds) for delete in table.deletes)
        if not replaces and not table.fresh:
            never = "never clears" if not table.deletes else "does not clear of those rows"
            self.object(f"adds rows to {effect.table}, which the job {never}")
        elif not replaces and table.filled:
            # Two lots of rows in one table amount to a UNION ALL.
            origins.update(dict.fromkeys([*origins, *table.origins], True))
        table.filled = True

    def _makes_room(self, delete: Effect, insert: Effect, feeds: set[str]) -> bool:
        needs = list(delete.conditions)
        if delete.keyed:
            lists = {each.table for each in delete.inputs} - {delete.table}
            keys = lists.union(*(self.table(name).feeds for name in lists - feeds))
            if not (keys & feeds) - {delete.table}:
                return False
            # A list of keys that the insert does not use may hold only some of them.
            made = (change for name in keys - feeds for change in self.table(name).changes)
            needs += (c for change in made for c in change.conditions if c[0].startswith("source "))
        return all(_is_met(need, insert.conditions) for need in needs)

    def _update(self, table: _Table, effect: Effect) -> None:
        rebuilt = table.fresh or (effect.on_date and table.lost_date)
        used = sorted(
            {column for earlier in table.changes for column in earlier.uses} & {*effect.sets}
        )
        why = effect.accumulates
        if used and not why:
            why = f"changes `{used[0]}` in {effect.table} after an earlier statement used it"
        if why and rebuilt:
            table.origins = dict.fromkeys(table.origins, True)
        elif why:
            self.object(why)
        table.filled = True

    def _exchange(self, effect: Effect) -> None:
        """Renames or swaps. Rows from before this run keep their origin under the new name."""
        first, second = effect.table, effect.other
        old = {name: self.table(name) for name in (first, second)}
        swaps = effect.action is Action.SWAP
        if swaps and not (old[first].fresh or old[second].fresh):
            self.object(f"swaps {first} and {second}, which a second run would swap back")
        for name, table in old.items():
            if not table.fresh:
                table.origins.setdefault(_OldRows(name), False)
        self.tables[second] = moved = old[first]
        self.tables[first] = old[second] if swaps else _Table(fresh=True, cleared=Clearing.ALL)
        if not swaps and not moved.fresh and old[second].cleared:
            self.moves.append((self.number, effect, set()))
        for name in (second, first) if swaps else (second,):
            table = self.tables[name]
            table.is_target, table.cleared = True, Clearing.ALL
            table.changes = [effect]
            compounds = any(how for rows, how in table.origins.items() if rows.table == name)
            self._check_self_feeding(name, compounds)
        names = {first: second, second: first}
        self.taken = {
            rows: {names.get(t, t) for t in takers} for rows, takers in self.taken.items()
        }

    def _check_self_feeding(self, name: str, compounds: bool) -> None:
        if compounds:
            self.object(f"builds {name} from its own rows, so a second run would compound them")


def _committed(statements: Sequence[Statement]) -> Iterator[Statement]:
    held: list[Statement] = []
    for statement in statements:
        if not statement.enabled:
            continue
        if statement.kind is Kind.ROLLBACK:
            held.clear()
        elif statement.kind is Kind.BEGIN or held:
            held.append(statement)
            if statement.kind is Kind.COMMIT:
                yield from held
                held.clear()
        else:
            yield statement
    yield from held


def _common(sets: Iterable[frozenset[str] | None]) -> frozenset[str] | None:
    """None stands for every column."""
    known = [each for each in sets if each is not None]
    return frozenset.intersection(*known) if known else None


def _is_context(condition: Condition) -> bool:
    return len(condition[1]) == 1 and condition[1][0].startswith("{{context.")


def _is_met(need: Condition, facts: Sequence[Condition]) -> bool:
    subject, allowed = need
    if _is_context(need):
        return True
    return any(
        (name == subject or (name == "?" and bool(allowed))) and set(values) <= set(allowed)
        for name, values in facts
    )


def _lasts(name: str) -> bool:
    return not name.startswith(PASSING)


def _outlasts(name: str) -> bool:
    """Whether it is still there after the job: a lasting table, or an exported file."""
    return _lasts(name) or name.startswith(f"{PASSING}file:")
