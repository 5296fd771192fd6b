"""Keeps what was learnt about each script, by content, so that unchanged SQL is not parsed."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import xxhash

from vault_engine.common.errors import Problem
from vault_engine.common.files import replacing
from vault_engine.sql.model import (
    Action,
    Clearing,
    DateColumns,
    DateFilter,
    DateRows,
    Detail,
    Effect,
    Input,
    Kind,
    Script,
    SqlContext,
    SqlPart,
    Statement,
    Traits,
)

_KINDS = {kind.value: kind for kind in Kind}
_ACTIONS = {action.value: action for action in Action}
_DETAILS = {detail.value: detail for detail in Detail}
_FILTERS = {level.value: level for level in DateFilter}


class TextCache:
    """Keeps texts by key in one JSON file. With no path, nothing outlives the object.

    It starts afresh when the code that made them changes: this package, or the folders in `code`.
    """

    def __init__(self, path: Path | None, *code: Path) -> None:
        self._path, self._code = path, (Path(__file__).parent, *code)
        self._used: dict[str, str] = {}

    @cached_property
    def _stored(self) -> dict[str, str]:
        with suppress(OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
            saved = json.loads(self._path.read_bytes()) if self._path else {}
            if saved["check"] == self._checksum(saved["scripts"]):
                return dict(saved["scripts"])
        return {}

    def get(self, key: str) -> str | None:
        if entry := self._used.get(key) or self._stored.get(key):
            self._used[key] = entry
        return entry

    def put(self, key: str, entry: str) -> None:
        self._used[key] = entry

    def save(self, *, unused_too: bool = False) -> None:
        """Keeps the entries that were used. A failure only costs time later."""
        if unused_too:
            self._used = self._stored | self._used
        if self._path is None or self._used.keys() == self._stored.keys():
            return
        text = json.dumps({"check": self._checksum(self._used), "scripts": self._used})
        with suppress(OSError):
            with replacing(self._path) as draft:
                draft.write_text(text, encoding="ascii")
            self._stored = dict(self._used)

    def _checksum(self, entries: dict[str, str]) -> str:
        whole = "".join([_analyser(self._code), *entries, *entries.values()])
        return xxhash.xxh3_128_hexdigest(whole.encode())


class ScriptCache(TextCache):
    """Reads scripts, and parses only those that it has not seen."""

    def __init__(self, path: Path | None, at_hand: Mapping[str, Script] | None = None) -> None:
        """`at_hand` is the `scripts` of an earlier reading, which spares it the file."""
        super().__init__(path)
        self._at_hand = at_hand or {}
        self.scripts: dict[str, Script] = {}

    def read(self, parts: Sequence[SqlPart], context: SqlContext) -> Script:
        key = _key(parts, context)
        self.scripts[key] = script = self._at_hand.get(key) or self._read(key, parts, context)
        return script

    def save(self, *, unused_too: bool = False) -> None:
        if self._at_hand and self.scripts.keys() == self._at_hand.keys():
            return
        for key in self.scripts.keys() & self._at_hand.keys():
            self.put(key, self.get(key) or _encode(self.scripts[key]))
        super().save(unused_too=unused_too)

    def _read(self, key: str, parts: Sequence[SqlPart], context: SqlContext) -> Script:
        if entry := self.get(key):
            return _decode(entry)
        from vault_engine.sql.script import read_script

        script = read_script(parts, context)
        self.put(key, _encode(script))
        return script


@cache
def _analyser(folders: tuple[Path, ...]) -> str:
    files = sorted(file for folder in folders for file in folder.rglob("*.py"))
    if (parser := find_spec("sqlglot")) and parser.origin:
        files += Path(parser.origin).parent.glob("_version.py")
    return xxhash.xxh3_128_hexdigest(b"".join(file.read_bytes() for file in files))


def _key(parts: Sequence[SqlPart], context: SqlContext) -> str:
    facts: list[object] = [context.dialect.name, context.database, context.schema]
    for p in parts:
        facts += p.file, p.line, p.counts_lines, p.tag, p.mode, p.enabled, len(p.text)
    text = "".join(part.text for part in parts)
    if "params" in text:
        facts.append(dict(context.params))
    if context.functions:
        lower = text.lower()
        used = (name for name in context.functions if name in lower)
        facts.append(json.dumps({name: context.functions[name] for name in used}, default=sorted))
    return xxhash.xxh3_128_hexdigest(f"{facts}{text}".encode(errors="surrogatepass"))


def _encode(script: Script) -> str:
    statements = [
        [
            [s.number, s.file, s.line, s.text, s.fingerprint],
            [s.kind, s.verb, s.tag, s.mode, s.enabled, s.reads, s.writes],
            [s.builds_session, s.harmless_twice, s.unresolved, s.placeholders, s.effects],
            s.refers_to,
        ]
        for s in script.statements
    ]
    problems = [[p.file, p.line, p.message, p.fix] for p in script.problems]
    traits = {field.name: getattr(script.traits, field.name) for field in fields(Traits)}
    whole = [statements, script.sources, script.targets, script.scratch, script.views, problems]
    rest = [script.functions, script.date_columns, traits]
    return json.dumps([*whole, *rest], separators=(",", ":"), default=sorted)


def _decode(entry: str) -> Script:
    row = json.loads(entry)
    statements, sources, targets, scratch, views, problems, functions, dated, traits = row
    return Script(
        tuple([_decode_statement(*statement) for statement in statements]),
        {name: _FILTERS[level] for name, level in sources.items()},
        tuple(targets),
        frozenset(scratch),
        {name: frozenset(reads) for name, reads in views.items()},
        tuple([Problem(*problem) for problem in problems]),
        {name: None if reads is None else frozenset(reads) for name, reads in functions.items()},
        {name: _decode_columns(columns) for name, columns in dated.items()},
        _decode_traits(traits),
    )


def _decode_traits(row: dict[str, Any]) -> Traits:
    for name in ("writes", "replaces", "narrowed_by"):
        row[name] = None if row[name] is None else frozenset(row[name])
    row["clears"] = {table: Clearing(how) for table, how in row["clears"].items()}
    row["dates"] = {table: DateRows(tuple(by), n) for table, (by, n) in row["dates"].items()}
    return Traits(**row)


def _decode_statement(
    place: list[Any], nature: list[Any], rest: list[Any], refers_to: list[int]
) -> Statement:
    nature[0] = _KINDS[nature[0]]
    nature[5:] = frozenset(nature[5]), frozenset(nature[6])
    rest[3:] = frozenset(rest[3]), tuple([_decode_effect(effect) for effect in rest[4]])
    rest.append(tuple(refers_to))
    return Statement(*place, *nature, *rest)


def _decode_effect(row: list[Any]) -> Effect:
    detail, stamps = _DETAILS[row.pop()], tuple(row.pop())
    action, table, inputs, *flags, conditions, contexts, computes, why, sets, uses, other, by = row
    row = [
        _ACTIONS[action],
        table,
        tuple([Input(t, _FILTERS[level], e, _decode_columns(c)) for t, level, e, c in inputs]),
        *flags,
        tuple([(subject, tuple(values)) for subject, values in conditions]),
    ]
    row += tuple(contexts), computes, why, tuple(sets), tuple(uses), other, tuple(by)
    return Effect._make([*row, stamps, detail])


def _decode_columns(columns: list[list[str]]) -> DateColumns:
    return tuple([(column, _FILTERS[level]) for column, level in columns])
