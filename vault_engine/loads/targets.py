"""Chooses each target column's type, and explains a value that does not fit it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

from vault_engine.loads.columns import Column, ExistingColumn, StoredRange
from vault_engine.loads.errors import FileError, shown
from vault_engine.loads.files.header import MISSING_WORDS, PLACEHOLDERS
from vault_engine.loads.reading import Field
from vault_engine.loads.request import LoadRequest
from vault_engine.loads.values.moments import SHORT_YEAR, WITH_ZONE, literal_offset
from vault_engine.loads.values.spelling import PADDING, all_match
from vault_engine.loads.values.types import (
    INFERABLE,
    MICROSECONDS,
    TEXT,
    ZONED,
    common_decimal,
    family,
    holds,
    is_exact,
    is_zoned,
)

_ZERO_FRACTION = re.compile(r"[.,](?:00?|0{4,})$|^0[.,]000$")
_SPREADSHEET_ERRORS = ("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!")
_SET_TIMEZONE = "Set `timezone` to the zone of the times that name none, such as UTC."


@dataclass
class Target:
    """A column of the table, and the files' columns that feed it."""

    name: str
    request: LoadRequest
    before: ExistingColumn | None
    stored_range: StoredRange | None
    fixed: str | None = None
    """The type, if it is not the load's to choose."""
    constant: str | None = None
    """For a column that `by_date` adds: its value, as text."""
    fields: list[Field] = field(default_factory=list)
    optional: bool = False
    """It is not in every file: a load added it, or is adding it."""
    absent_from: list[str] = field(default_factory=list)
    """The files of this load that lack it."""

    def choose(self) -> Column:
        if self.fixed:
            return self._column(self.fixed)
        if self._start is None and not any(f.seen or f.native != TEXT for f in self.fields):
            return Column(self.name, TEXT, True, True, self.before, optional=self.optional)
        kind = next(filter(self._all_accept, self._candidates()), TEXT)
        if kind == TEXT and self._start != TEXT:
            self._refuse_errors_as_text()
            self._refuse_dates_as_text()
            self._refuse_turning_to_text()
        return self._column(kind)

    def _column(self, kind: str) -> Column:
        retyped = self.before is not None and self.before.type != kind
        discard = retyped and self.keeps_nothing
        commas = family(kind) == "number" and (
            bool(self.before and self.before.decimal_commas)
            or any(field.has_decimal_commas for field in self.fields)
        )
        inferred = not self.fixed
        return Column(self.name, kind, inferred, False, self.before, discard, self.optional, commas)

    @property
    def keeps_nothing(self) -> bool:
        return self.request.settings.mode == "replace" or self.is_empty

    def guessing(self, kind: str) -> bool:
        """Whether to read only what looks like a `kind`, rather than all that could be one."""
        settings = self.request.settings
        spelt_out = any(literal_offset(form) is not None for form in settings.date_format or ())
        zone_given = kind == self._start == "TIMESTAMP" and (settings.timezone or spelt_out)
        return not (self.fixed or zone_given)

    def _all_accept(self, kind: str) -> bool:
        return all(field.accepts(kind, self.guessing(kind)) for field in self.fields)

    @property
    def _start(self) -> str | None:
        """The type that earlier loads settled on."""
        if self.before is None:
            return None
        if self.before.undecided and not any(f.seen or f.native != TEXT for f in self.fields):
            return None
        return None if self.before.undecided and self.is_empty else self.before.type

    def _candidates(self) -> Iterator[str]:
        if start := self._start:
            yield start  # Before anything that scans the table, as it nearly always fits.
        natives = [field.native for field in self.fields if field.native != TEXT]
        # pandas writes nanoseconds whether it has any or not, and few warehouses keep them.
        natives[:0] = [MICROSECONDS[kind] for kind in natives if kind in MICROSECONDS]
        known = [*natives, *([start] if start and not self.is_empty else ())]
        if all(field.native != TEXT for field in self.fields) and (both := common_decimal(known)):
            natives.insert(0, both)
        # Numbers that a file keeps exactly must not pass through a binary fraction.
        exact = all(map(is_exact, [*known, *(field.native for field in self.fields)]))
        inferable = [kind for kind in INFERABLE if not (exact and kind == "DOUBLE")]
        if start and not self.is_empty:
            yield from (kind for kind in (*natives, *inferable) if self.can_become(kind))
            if self.keeps_nothing and family(start) in ("number", "other"):
                yield from (k for k in (*natives, *inferable) if family(k) == family(start))
            return
        yield from natives
        texts = [field for field in self.fields if field.native == TEXT and field.seen]
        # 10.00 fits the BIGINT of earlier loads, but does not make a new column one.
        fractions = any(_ZERO_FRACTION.search(value) for field in texts for value in field.seen)
        for kind in inferable:
            if kind == "BIGINT" and fractions:
                continue
            if all(kind in field.reader.source.first.inferable(field.at) for field in texts):
                yield kind

    @cached_property
    def _stored(self) -> tuple[Any, Any] | None:
        if self.before is None or not self.stored_range or family(self.before.type) == "other":
            return None
        return self.stored_range(self.before.name)

    @property
    def is_empty(self) -> bool:
        """Whether the table holds no value in this column."""
        if self.before is None or self._stored is None:
            return self.before is None or self.before.undecided
        absent = (None, *MISSING_WORDS) if self.before.undecided else (None,)
        return all((v.strip() or None if isinstance(v, str) else v) in absent for v in self._stored)

    def can_become(self, kind: str) -> bool:
        """Whether a cast keeps every stored value."""
        assert self.before is not None
        exact = self._stored and all(isinstance(value, int | Decimal) for value in self._stored)
        return holds(kind, self.before.type, self._stored if exact else None)

    def _refuse_errors_as_text(self) -> None:
        """One broken formula must not turn a column of numbers or dates into text."""
        for source in self.fields:
            errors = [error for error in _SPREADSHEET_ERRORS if error in source.seen]
            others = source.seen.keys() - errors if errors else ()
            spellings = (*source.reader.spellings["number"], *source.reader.spellings["moment"])
            if errors and any(all_match(spelling.shape(), others) for spelling in spellings):
                fix = "Mend the formula, or list the error under `nulls`."
                raise source.error(errors[0], "a spreadsheet's error", fix)

    def _refuse_dates_as_text(self) -> None:
        """Dates that only lack a setting must not quietly turn the column into text."""
        start, settings = self._start, self.request.settings
        fields = [field for field in self.fields if field.seen]
        if not fields or (start and family(start) != "moment"):
            return
        if not all(field.reader.source.first.inferable(field.at) for field in fields):
            return
        keep = f"To keep the text, declare `columns: {{{self.name}: varchar}}`."
        if all(all_match(SHORT_YEAR, field.seen) for field in fields):
            raise fields[0].error(
                next(iter(fields[0].seen)),
                "a date whose two-digit year leaves its meaning open",
                f"Set `date_format`, as in DD/MM/YY or MM/DD/YY. {keep}",
            )
        for source in fields:
            orders = source.reader.spellings["moment"]
            either = "|".join(spelling.shape() for spelling in orders)
            if not source.possible("moment") and all_match(either, source.seen):
                odd = next(v for v in source.seen if not all_match(orders[1].shape(), [v]))
                fault = "with the month first, while other values have the day first"
                raise source.error(odd, fault, f"Write them all one way. {keep}")
        if settings.timezone or not all(field.possible("moment") for field in fields):
            return
        values = [(field, value) for field in fields for value in field.seen]
        zoned = is_zoned(start) if start else all_match(WITH_ZONE, [values[0][1]])
        for source, value in values:
            if all_match(WITH_ZONE, [value]) != zoned and (zoned or start != "DATE"):
                has = "no time zone" if zoned else "a time zone"
                raise source.error(value, f"which has {has}, unlike earlier values", _SET_TIMEZONE)

    def _refuse_turning_to_text(self) -> None:
        """Values that are stored as numbers, dates or the like, or typed so in a file, stay so."""
        natives = [field.native for field in self.fields if field.native != TEXT]
        stored = None if self.is_empty else self._start
        kind = stored or next(iter(natives), None)
        if kind is None:
            return
        source, value = self._first_misfit(kind)
        whose = f"in {self.request.target}" if stored else "in another file"
        fault = f"but {whose} the column is {kind}, and it is never turned into text unasked"
        raise source.error(value, fault, self._choices(source, value or "", kind))

    def _choices(self, source: Field, value: str, kind: str) -> str:
        """What can be done about a value that an inferred column of this type does not take."""
        choices = ["Correct the value"]
        if source.native == TEXT and not re.search(r"\d", value):
            choices.append(f"set {self._nulls_with(value.strip(PADDING))} if it means no value")
        spelled = "timestamptz" if kind == ZONED else kind.lower()
        keep = f"declare `columns: {{{self.name}: {spelled}}}`"
        unread = f"{source.converted(kind, False)} IS NULL AND NOT {source.missing(True)}"
        if family(kind) == family(source.native) == "moment" and is_zoned(kind) != is_zoned(
            source.native
        ):
            choices.append(f"set `timezone` and {keep}")
        elif not source.reader.select("1", f"WHERE {unread} LIMIT 1"):
            choices.append(f"{keep} to read it as one")
        both = f"a type that holds both, such as `columns: {{{self.name}: varchar}}`"
        return f"{', '.join(choices)}, or declare {both}."

    def _first_misfit(self, kind: str) -> tuple[Field, str | None]:
        """A value that no wider type holds either, or else one that `kind` does not."""
        for kinds in (dict.fromkeys([kind, *self._candidates()]), [kind]):
            for source in self.fields:
                alike = (each for each in kinds if family(each) == family(kind))
                tests = [f"{source.converted(k, self.guessing(k))} IS NULL" for k in alike]
                where = " AND ".join([f"NOT {source.missing(guessing=True)}", *tests])
                for (value,) in source.reader.select(source.text, f"WHERE {where} LIMIT 1"):
                    return source, value
        source = next((field for field in self.fields if field.native != kind), self.fields[0])
        values = source.reader.select(source.text, f"WHERE {source.cell} IS NOT NULL LIMIT 1")
        return source, values[0][0] if values else None

    def _nulls_with(self, word: str) -> str:
        """The `nulls` setting that also covers `word`, and all that counts as missing now."""
        listed_now = self.request.settings.nulls
        if listed_now is None:
            readers = {id(source.reader): source.reader for source in self.fields}.values()
            typed = (f for reader in readers for f in reader.fields if f.has_numbers_or_dates)
            listed_now = tuple(missing for source in typed for missing in source.missing_seen)
        words = dict.fromkeys((*listed_now, word))
        quoted = ", ".join("'" + each.replace("'", "''") + "'" for each in words)
        return shown(f"nulls: [{quoted}]", 200)

    def contradiction(self, source: Field, value: str) -> FileError:
        fault = f"but this load is for {shown(self.constant or '')}"
        return source.error(
            value, fault, "Check that this is the right file, or rename its column."
        )

    def misfit(self, source: Field, value: str) -> FileError:
        kind, bare = self.fixed, value.strip(PADDING)
        assert kind is not None
        fault = f"which does not fit {'TIMESTAMPTZ' if kind == ZONED else kind}"
        retype = "declare another type under `columns`"
        if self.before and not self.before.inferred:
            retype = f"change the column's type with ALTER TABLE {self.request.target}"
        spellings = source.reader.spellings[family(kind)]
        readable = all_match(source.spelling(kind).shape(), [bare]) or source.native != TEXT
        if bare in MISSING_WORDS or bare in PLACEHOLDERS:
            fix = f"If it means a missing value, set {self._nulls_with(bare)}."
        elif is_zoned(kind) and readable and not all_match(WITH_ZONE, [bare]):
            fault, fix = "which names no time zone", _SET_TIMEZONE
        elif readable and family(kind) in ("number", "moment"):
            fault += " exactly"
            fix = f"Correct the value, or {retype}."
        elif not readable and any(all_match(spelling.shape(), [bare]) for spelling in spellings):
            fault = "which is not written like the column's other values"
            fix = "Write them all one way."
        else:
            hints = {"number": "set `decimal` or `nulls`, ", "moment": "set `date_format`, "}
            fix = f"Correct the value, {hints.get(family(kind), '')}or {retype}."
        return source.error(value, fault, fix)
