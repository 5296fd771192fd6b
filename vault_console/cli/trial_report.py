"""Shows what `qvault try` found, in the terminal or as Markdown. The console uses its words."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, zip_longest

import typer

from vault_console.cli.common import Place, counted, printable, say
from vault_engine.sandbox.results import JobOutcome, Row, TableDifference, Trial

LONGEST_VALUE = 40
MOST_LISTED = 8
LONGEST_COMMENT = 60_000
"""GitHub takes 65,536 characters."""

_IGNORED = {"run_time": "the time of the run", "generated": "a generated key or value"}
_MARKS = {"-": "red", "+": "green", "~": "yellow"}


def print_trial(trial: Trial, place: Place) -> None:
    say(headline(trial))
    for failure in trial.failures:
        say(f"\nFAILED  {failure_title(failure)}")
        _echo(f"  {line}" for line in (failure.error or "").strip().split("\n") if line.strip())
    for table in _differing(trial):
        typer.echo(f"\n{typer.style(printable(table.table), bold=True)}: {counts(table)}")
        _echo(f"  {fact}" for fact in facts(table, trial))
        print_marked(sample_lines(table))
    if said := list(remarks(trial)):
        _echo(["", *map(place.runnable, said)])
    if trial.jobs:
        _echo(["", conclusion(trial)])


def as_markdown(trial: Trial) -> str:
    lines = [f"### `qvault try{' --empty' * trial.empty}`", "", _escaped(headline(trial))]
    if trial.jobs:
        lines += ["", f"**{_escaped(conclusion(trial))}**"]
    if differing := _differing(trial):
        lines += ["", "| table | rows now | added | removed | changed | columns |"]
        lines.append("| --- | ---: | ---: | ---: | ---: | --- |")
    for table in differing:
        numbers = (table.rows_before, table.rows_added, table.rows_removed, table.rows_changed)
        columns = (
            "new table" if table.is_new else _listed([*{**table.types, **table.columns_changed}])
        )
        cells = [_escaped(table.table), *(f"{n:,}" for n in numbers), _escaped(columns)]
        lines.append(f"| {' | '.join(cells)} |")
    if said := [f"- {_escaped(remark)}" for remark in remarks(trial)]:
        lines += ["", *said]
    details = [
        *(
            [
                f"**FAILED** {_escaped(failure_title(f))}",
                "",
                *_fenced((f.error or "").split("\n"), "text"),
            ]
            for f in trial.failures
        ),
        *(_markdown_details(table, trial) for table in differing),
    ]
    text = "\n".join(lines) + "\n"
    for number, detail in enumerate(details):
        more = "\n" + "\n".join(detail) + "\n"
        if len(text) + len(more) > LONGEST_COMMENT:
            return f"{text}\n{counted(len(details) - number, 'more detail')} did not fit.\n"
        text += more
    return text


def print_marked(lines: Iterable[str]) -> None:
    """Colours each line by the sign that it starts with."""
    for line in lines:
        typer.echo(f"  {typer.style(printable(line), fg=_MARKS.get(line[:1]))}")


def row_lines(columns: Sequence[str], rows: Sequence[tuple[str, Row]]) -> list[str]:
    """A header, and each row after its sign, in aligned columns."""
    grid = [
        [" ", *columns],
        *([sign, *(_shown(row.get(c)) for c in columns)] for sign, row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    return [
        f"{line[0]} {'  '.join(map(str.ljust, line[1:], widths[1:]))}".rstrip() for line in grid
    ]


def _shown(value: object) -> str:
    if value is None:
        return "NULL"
    text = str(value)
    if text in ("", "NULL") or text != text.strip() or not text.isprintable():
        text = repr(text)
    return text if len(text) <= LONGEST_VALUE else f"{text[: LONGEST_VALUE - 13]}...{text[-10:]}"


def headline(trial: Trial) -> str:
    if not trial.chosen:
        return "No job has changed, so there is nothing to try. To try one anyway: qvault try JOB"
    ran = [each for each in trial.jobs if each.business_date or each.status != "SKIPPED"]
    names = {each.job for each in ran}
    if trial.empty:
        return f"Bound {counted(len(trial.chosen), 'job')} on empty tables."
    dates = sorted({each.business_date for each in ran if each.business_date})
    when = f" for {dates[0]}" + f" to {dates[-1]}" * (len(dates) > 1) if dates else ""
    others = len(names - {*trial.chosen})
    more = f", with {counted(others, 'other job')}," if others else ""
    return f"Tried {_listed(trial.chosen)}{more}{when}".rstrip(",") + "."


def conclusion(trial: Trial) -> str:
    failures, differing = len(trial.failures), len(_differing(trial))
    if trial.empty:
        unchecked = sum(each.status == "SKIPPED" and bool(each.statement) for each in trial.jobs)
        rest = f" {counted(unchecked, 'statement')} could not be checked." if unchecked else ""
        return (f"{counted(failures, 'failure')}." if failures else "No statement failed.") + rest
    parts = [f"{counted(failures, 'job')} failed."] if failures else []
    if trial.tables:
        total = counted(len(trial.tables), "table")
        parts.append(
            f"{differing:,} of {total} would change." if differing else f"No difference in {total}."
        )
    return " ".join([*parts, "Nothing real was changed."])


def _differing(trial: Trial) -> list[TableDifference]:
    return [table for table in trial.tables if table.differs]


def failure_title(failure: JobOutcome) -> str:
    when = [failure.business_date, *map("=".join, failure.context.items())]
    details = [failure.job, *when, failure.statement and f"statement {failure.statement}"]
    return f"{failure.file}:{failure.line} ({', '.join(map(str, filter(None, details)))})"


def counts(table: TableDifference) -> str:
    if table.is_new:
        return f"a new table, with {counted(table.rows_after, 'row')}"
    numbers = {
        "added": table.rows_added,
        "removed": table.rows_removed,
        "changed": table.rows_changed,
    }
    said = ", ".join(f"{counted(n, 'row')} {what}" for what, n in numbers.items() if n)
    size = f"{table.rows_before:,} -> " * (table.rows_before != table.rows_after)
    return f"{said or 'no row differs'} ({size}{counted(table.rows_after, 'row')})"


def facts(table: TableDifference, trial: Trial) -> Iterator[str]:
    for name, (before, after) in table.types.items():
        if before and after:
            yield f"column retyped: {name}, {before} -> {after}"
        else:
            yield f"column {'added' if after else 'removed'}: {name} {before or after}"
    if table.columns_changed:
        yield "values differ in: " + ", ".join(
            f"{c} ({n:,})" for c, n in table.columns_changed.items()
        )
    if table.rows_added and table.rows_removed and not table.key:
        yield "it has no key or `unique` check, so a changed row counts as removed and added"
    for each in (each for each in trial.reaches if each.table == table.table):
        if each.certain:
            yield f"{each.column} reaches: {_listed(each.certain)}"
        if each.possible:
            yield f"{each.column} may reach: {_listed(each.possible)}"


def sample_lines(table: TableDifference) -> list[str]:
    lines = []
    for sample in table.samples:
        if (before := sample.before) is not None and (after := sample.after) is not None:
            key = ", ".join(f"{name}={_shown(before[name])}" for name in table.key)
            changed = (name for name in table.columns_changed if before[name] != after[name])
            changes = (
                f"{name} {_shown(before[name])} -> {_shown(after[name])}" for name in changed
            )
            lines.append(f"~ {key}: {', '.join(changes)}")
    removed = [("-", s.before) for s in table.samples if s.before and s.change == "removed"]
    added = [("+", s.after) for s in table.samples if s.after and s.change == "added"]
    # Both are sorted, so without a key the two versions of a row are likely to be neighbours.
    in_turn = [row for pair in zip_longest(removed, added) for row in pair if row]
    if rows := [*removed, *added] if table.key else in_turn:
        lines += row_lines([c for c in rows[0][1] if c not in table.columns_ignored], rows)
    return lines


def remarks(trial: Trial) -> Iterator[str]:
    if same := [table.table for table in trial.tables if not table.differs]:
        yield f"No difference: {_listed(same)}."
    for why, words in _IGNORED.items():
        ignored = [
            f"{t.table}.{c}" for t in trial.tables for c, w in t.columns_ignored.items() if w == why
        ]
        if ignored:
            yield f"Not counted, as only {words} differs: {_listed(ignored)}."
    for table, why in trial.not_compared.items():
        yield f"Not compared: {table}, as {why}."
    noted = (each for each in trial.jobs if each.note and each.status != "FAILED")
    whole_jobs = sorted({(e.status, e.note, e.job) for e in noted if not e.statement})
    for (status, note), same_note in groupby(whole_jobs, key=lambda each: each[:2]):
        names = _listed([job for _, _, job in same_note])
        yield f"Not run: {names}: {note}." if status == "SKIPPED" else f"Note: {names}: {note}"
    for each in (each for each in trial.jobs if each.status == "SKIPPED" and each.statement):
        yield f"Not checked: {each.file}:{each.line}: {each.note.splitlines()[0]}"
    yield from (f"Note: {note}" for note in trial.notes)
    if trial.kept:
        yield f"The sandbox stays until the next one is made: {trial.kept}"


def _markdown_details(table: TableDifference, trial: Trial) -> list[str]:
    listed = [f"- {_escaped(fact)}" for fact in facts(table, trial)]
    samples = sample_lines(table)
    title = re.sub(r"[<>&]", lambda found: f"&#{ord(found[0])};", f"{table.table}: {counts(table)}")
    body = [*listed, *([""] if listed else ()), *(_fenced(samples, "diff") if samples else ())]
    return [f"<details><summary>{title}</summary>", "", *body, "", "</details>"]


def _fenced(lines: Sequence[str], language: str) -> list[str]:
    longest = max(map(len, re.findall("`+", " ".join(lines))), default=0)
    fence = "`" * max(3, longest + 1)
    return [fence + language, *lines, fence]


def _escaped(text: str) -> str:
    """Nothing in a name or a message may become markup, or mention a person."""
    marked = re.sub(r"[\\`*\[\]<>|&#~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))
    return marked.replace("@", "@\u200b")


def _listed(names: Sequence[str]) -> str:
    more = len(names) - MOST_LISTED
    return ", ".join(names[:MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def _echo(lines: Iterable[str]) -> None:
    for line in lines:
        typer.echo(printable(line))
