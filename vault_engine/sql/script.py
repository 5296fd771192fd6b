"""Reads a job's SQL: its statements, and the tables that it reads and writes."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate

import xxhash

from vault_engine.common.errors import JobError, Problem
from vault_engine.sql.analyse import analyse
from vault_engine.sql.dialects import Dialect
from vault_engine.sql.lexer import (
    PLACEHOLDER,
    Lexeme,
    MalformedSql,
    Token,
    body_language,
    code_tokens,
    content,
)
from vault_engine.sql.literals import as_text
from vault_engine.sql.model import (
    PASSING,
    Action,
    Input,
    Kind,
    Script,
    SqlContext,
    SqlPart,
    Statement,
)
from vault_engine.sql.parsing import room_to_parse
from vault_engine.sql.placeholders import lookup, sql_placeholders
from vault_engine.sql.query_ids import query_references
from vault_engine.sql.session import SessionState, StatementFacts, add_reads
from vault_engine.sql.split import Piece, split
from vault_engine.sql.traits import infer_traits

MOST_CHARACTERS = 5_000_000


def read_script(parts: Sequence[SqlPart], context: SqlContext) -> Script:
    reading = _Reading(context)
    with room_to_parse():
        for part in parts:
            reading.add(part)
    return reading.script()


class _Reading:
    def __init__(self, context: SqlContext) -> None:
        self.context = context
        self.session = SessionState(context)
        self.statements: list[Statement] = []
        self.problems: list[Problem] = []
        self.tables = _Tables()

    def add(self, part: SqlPart) -> None:
        if len(part.text) > MOST_CHARACTERS:
            message = f"This SQL is longer than {MOST_CHARACTERS:,} characters."
            fix = "Split it into several jobs, or load its data from a file."
            self.problems.append(Problem(part.file, part.line, message, fix))
            return
        ends = list(accumulate(len(line) + 1 for line in part.text.split("\n")))

        def line_at(offset: int) -> int:
            return part.line + (bisect_right(ends, offset) if part.counts_lines else 0)

        found = split(part.text, self.context.dialect)
        for piece in found.pieces:
            line = line_at(piece.tokens[0].start)
            self.statements.append(self._statement(part, piece, line, found.faults))
        self.problems += (Problem(part.file, line_at(f.at), f.message, f.fix) for f in found.faults)

    def script(self) -> Script:
        tables = self.tables
        targets = tuple(name for name, exists in tables.written.items() if exists)
        gone = {name for name, exists in tables.written.items() if not exists}
        sources = {
            name: read.filter
            for name, read in sorted(tables.reads.items())
            if name not in tables.written or (name in gone and name in tables.read_first)
        }
        return Script(
            tuple(self.statements),
            sources,
            targets,
            frozenset(gone - sources.keys()),
            {name: reads for name, reads in tables.views.items() if name not in gone},
            (*self.problems, *_transaction_problems(self.statements)),
            {
                name: reads and frozenset(filter(_lasts, reads))
                for name, reads in self.session.functions.items()
            },
            {name: columns for name in sources if (columns := tables.reads[name].columns)},
            infer_traits(self.statements),
        )

    def _statement(
        self, part: SqlPart, piece: Piece, line: int, faults: list[MalformedSql]
    ) -> Statement:
        start = piece.tokens[0].start
        text = part.text[start : piece.tokens[-1].end]
        enabled = part.enabled and piece.enabled
        names: frozenset[str] = frozenset()
        finding = StatementFacts(verb=piece.tokens[0].key)
        try:
            names = sql_placeholders(text, self.context.dialect)
            finding = self._analyse(piece.tokens, enabled)
        except MalformedSql as fault:
            faults.append(MalformedSql(start + fault.at, fault.message, fault.fix))
        except RecursionError:
            fix = "Build the result in several steps."
            faults.append(MalformedSql(start, "This statement is nested too deeply.", fix))
        self.tables.note(finding, enabled)
        written = (name for effect in finding.effects for name in (effect.table, effect.other))
        statement = Statement(
            number=len(self.statements) + 1,
            file=part.file,
            line=line,
            text=text,
            fingerprint=_fingerprint(piece.tokens, names, self.context),
            kind=finding.kind,
            verb=finding.verb if finding.verb.isalpha() else "UNKNOWN",
            tag=piece.tag or part.tag,
            mode=piece.mode or part.mode,
            enabled=enabled,
            reads=frozenset(filter(_lasts, finding.reads)),
            writes=frozenset(filter(_lasts, written)),
            builds_session=finding.builds_session,
            harmless_twice=finding.harmless_twice,
            unresolved=finding.unresolved,
            placeholders=names,
            effects=tuple(finding.effects),
        )
        references = query_references(statement, text, self.context.dialect)
        return replace(statement, refers_to=tuple(each.position for each in references))

    def _analyse(self, tokens: Sequence[Token], enabled: bool) -> StatementFacts:
        """What a statement does. One that is switched off leaves the session as it was."""
        counts = enabled or tokens[0].key == "CREATE"
        return analyse(tokens, self.session if counts else self.session.branch())


class _Tables:
    """The lasting tables that a script touches."""

    def __init__(self) -> None:
        self.reads: dict[str, Input] = {}
        self.read_first: set[str] = set()
        self.written: dict[str, bool] = {}
        """Whether each is still there at the end."""
        self.views: dict[str, frozenset[str]] = {}

    def note(self, finding: StatementFacts, enabled: bool) -> None:
        add_reads(self.reads, (read for read in finding.reads.values() if _lasts(read.table)))
        made = {e.table for e in finding.effects if e.action in (Action.CREATE, Action.REPLACE)}
        self.read_first |= finding.reads.keys() - self.written.keys() - made
        self.views |= finding.views
        for effect in finding.effects:
            removes = effect.action in (Action.DROP, Action.RENAME)
            if _lasts(effect.table):
                if removes and not (enabled and effect.certain):
                    self.written.setdefault(effect.table, False)
                else:
                    self.written[effect.table] = not removes
            if _lasts(effect.other):
                self.written[effect.other] = True
                if removes and effect.table in self.views:
                    self.views[effect.other] = self.views[effect.table]


def _lasts(name: str) -> bool:
    return bool(name) and not name.startswith(PASSING)


def _transaction_problems(statements: Sequence[Statement]) -> Iterator[Problem]:
    opened: Statement | None = None
    for statement in (each for each in statements if each.enabled):
        if statement.kind is Kind.BEGIN:
            if opened:
                yield _never_committed(opened)
            opened = statement
        elif statement.kind in (Kind.COMMIT, Kind.ROLLBACK):
            if not opened:
                message = f"This {statement.verb} has no BEGIN."
                fix = "Remove it, since each statement commits by itself, or add `BEGIN;` above."
                yield Problem(statement.file, statement.line, message, fix)
            opened = None
    if opened:
        yield _never_committed(opened)


def _never_committed(begin: Statement) -> Problem:
    fix = "Add `COMMIT;` after the statements that belong together."
    return Problem(begin.file, begin.line, "This BEGIN has no COMMIT.", fix)


def _fingerprint(tokens: Sequence[Token], names: frozenset[str], context: SqlContext) -> str:
    facts = list(_spellings(tokens, context.dialect))
    for name in sorted(names):
        with suppress(JobError):
            value = lookup(name, {"params": context.params})
            facts += name, type(value).__name__, as_text(value)
    return xxhash.xxh3_64_hexdigest(ascii(facts).encode())


def _spellings(tokens: Sequence[Token], dialect: Dialect) -> Iterator[str]:
    for at, token in enumerate(tokens):
        inner = None
        if token.kind is Lexeme.BODY and body_language(tokens, at, dialect) == "SQL":
            with suppress(MalformedSql):
                inner = code_tokens(content(token), dialect)
        for each in [token] if inner is None else inner:
            yield PLACEHOLDER.sub(lambda m: str([(g or "").strip() for g in m.groups()]), each.text)
