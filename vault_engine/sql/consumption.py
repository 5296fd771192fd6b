"""Finds the statements that use up their input, which no restoring of tables brings back.

On Snowflake, COPY skips the files that it has loaded before and may remove them, and a statement
that writes what it reads from a stream takes those changes out of the stream.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from vault_engine.sql.model import PASSING, Action, Detail, Effect, Kind, Statement, Traits

_PLACE = r"""\s+'?@(?:[\w$"]+\.)*([\w$"%~]+)(/[^\s'{;)]*)?"""
_READS_FILES = re.compile(rf"\bFROM{_PLACE}", re.IGNORECASE)
_REMOVES_FILES = re.compile(rf"\b(?:REMOVE|RM){_PLACE}", re.IGNORECASE)
_ADDS_FILES = re.compile(rf"\b(?:PUT\s+\S+|INTO){_PLACE}", re.IGNORECASE)
_DISCARDS = (Action.CLEAR, Action.DELETE, Action.REPLACE, Action.DROP, Action.RENAME, Action.SWAP)


def streams_created(statements: Iterable[Statement]) -> Iterator[str]:
    return (e.table for s in statements for e in s.effects if e.detail is Detail.STREAM)


def files_removed(statements: Iterable[Statement]) -> Iterator[str]:
    """The places on stages, as `stage/path`, that these statements remove files from."""
    return (place for s in statements if s.enabled for place in _places(_REMOVES_FILES, s))


def mark_streams(
    statements: Sequence[Statement], streams: Collection[str], sources: Collection[str]
) -> tuple[Statement, ...]:
    """Set `stream` on those that read one. An unresolved one may read any of the `sources`."""
    marked = []
    for each in statements:
        read = each.reads.union(sources) if each.unresolved else each.reads
        if found := read.intersection(streams):
            harmless = each.harmless_twice and not _keeps_what_it_reads(each)
            each = replace(each, stream=min(found), harmless_twice=harmless)
        marked.append(each)
    return tuple(marked)


def mark_removed_files(
    statements: Sequence[Statement], removers: Mapping[str, str]
) -> tuple[Statement, ...]:
    """Set `files_removed_by`, given the job that removes the files from each place."""
    marked = list(statements)
    for statement, place in _files_of_others(statements):
        for removed, job in removers.items():
            if _overlap(place, removed):
                marked[statements.index(statement)] = replace(statement, files_removed_by=job)
    return tuple(marked)


def consumers(statements: Sequence[Statement]) -> dict[int, str]:
    """By number, the statements after which the job cannot get its input again, and why."""
    if not any(map(_may_consume, statements)):
        return {}
    enabled = [statement for statement in statements if statement.enabled]
    found: dict[int, str] = {}
    unloaded: set[str] = set()
    files = list(_files_of_others(enabled))
    for statement in enabled:
        number = statement.number
        brings_its_own = bool(_places(_READS_FILES, statement)) and all(
            reader is not statement for reader, _ in files
        )
        for effect in statement.effects:
            if why := _uses_up(effect, unloaded, brings_its_own):
                found.setdefault(number, f"statement {number} {why}")
        if statement.stream and _keeps_what_it_reads(statement):
            found[number] = f"statement {number} consumes the stream {statement.stream}"
        for removed in _places(_REMOVES_FILES, statement):
            if any(r.number <= number and _overlap(place, removed) for r, place in files):
                found[number] = f"statement {number} removes files that the job has read"
        if statement.files_removed_by:
            # The files are still there until this job has ended.
            why = f"statement {number} reads files that {statement.files_removed_by} removes"
            found.setdefault(enabled[-1].number, why)
    return found


def loses_rows_if_repeated(statements: Sequence[Statement]) -> bool:
    """Whether, with its input used up, a second run would discard what the first one stored."""
    return any(
        effect.action in _DISCARDS and not effect.keyed and effect.detail is not Detail.VIEW
        for statement in statements
        if statement.enabled
        for effect in statement.effects
        if not effect.table.startswith(PASSING) or statement.kind is Kind.QUERY
    )


def with_consumption(traits: Traits, statements: Sequence[Statement]) -> Traits:
    """The traits with `consumes` set. A job that would then lose rows is never repeatable."""
    if not (found := consumers(statements)):
        return traits
    why = found[min(found)]
    if traits.repeatable and loses_rows_if_repeated(statements):
        return replace(traits, consumes=why, repeatable=False, why_not_repeatable=why)
    return replace(traits, consumes=why)


def _may_consume(statement: Statement) -> bool:
    """A quick look, since every command asks this of every job."""
    marked = statement.stream or statement.files_removed_by or "@" in statement.text
    return bool(marked) or any(effect.detail is not Detail.NONE for effect in statement.effects)


def _uses_up(effect: Effect, unloaded: set[str], brings_its_own: bool) -> str:
    """How an effect does that, if it does. `unloaded` follows the tables with no load history."""
    fresh = effect.table in unloaded
    if effect.detail is Detail.FORGETS_LOADS and effect.certain:
        unloaded.add(effect.table)
    elif effect.other:
        unloaded -= {effect.table, effect.other}
    if effect.detail in (Detail.PURGES, Detail.PURGES_NEW_FILES) and not brings_its_own:
        return "removes the files that it loads, with PURGE = TRUE"
    if effect.detail in (Detail.NEW_FILES, Detail.PURGES_NEW_FILES) and not fresh:
        return "loads only files that it has not loaded before, as it lacks FORCE = TRUE"
    if effect.detail is Detail.STREAM and effect.action is Action.REPLACE:
        return f"replaces the stream {effect.table}, and so drops the changes in it"
    return ""


def _keeps_what_it_reads(statement: Statement) -> bool:
    stores = (e.detail not in (Detail.VIEW, Detail.STREAM) for e in statement.effects)
    return statement.kind is not Kind.SETTING and (bool(statement.unresolved) or any(stores))


def _files_of_others(statements: Sequence[Statement]) -> Iterator[tuple[Statement, str]]:
    """Each read of staged files that the job has not put there itself."""
    own: list[str] = []
    for statement in (each for each in statements if each.enabled):
        for place in _places(_READS_FILES, statement):
            if not any(_overlap(place, added) for added in own):
                yield statement, place
        own += _places(_ADDS_FILES, statement)


def _places(pattern: re.Pattern[str], statement: Statement) -> list[str]:
    found = pattern.findall(statement.text) if "@" in statement.text else ()
    return [stage.replace('"', "").lower() + (path or "/") for stage, path in found]


def _overlap(first: str, second: str) -> bool:
    return first.startswith(second) or second.startswith(first)
