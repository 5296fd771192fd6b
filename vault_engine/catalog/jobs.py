"""Turns a draft into a job: settings inherited, names made canonical, traits worked out."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from vault_engine.catalog.batches import Layout
from vault_engine.catalog.drafts import JobDraft
from vault_engine.catalog.job_settings import DEFAULT_HISTORY, JobSettings
from vault_engine.catalog.model import DATE_PLACEHOLDERS, Batch, Job, JobKind, Source, Switches
from vault_engine.catalog.producer_settings import ExtractSettings
from vault_engine.catalog.project import Project
from vault_engine.common.errors import JobError, Problem
from vault_engine.common.graphs import reachable
from vault_engine.sql.consumption import mark_streams, with_consumption
from vault_engine.sql.model import Clearing, DateFilter, DateRows, Script, Statement, Traits
from vault_engine.sql.names import table_name
from vault_engine.sql.placeholders import placeholder_names, render_text
from vault_engine.sql.traits import date_rows, infer_traits


def digest(*parts: object) -> str:
    """A short hash of the values, which is the same in every process. Ledgers store it."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class JobBuilder:
    """Builds the jobs of one project, and adds their faults to `problems`."""

    project: Project
    layout: Layout
    views: Mapping[str, frozenset[str]]
    setup_views: frozenset[str]
    problems: list[Problem]

    def build(self, draft: JobDraft, script: Script | None) -> Job:
        settings = self._inherit(draft)
        batch, stage = self.layout.place(draft.name, draft.group)
        dated = self.layout.batches[batch].calendar is not None
        if dated and _is_snapshot(draft) and settings.history is None:
            settings = settings.model_copy(update={"history": DEFAULT_HISTORY})
        declared = self._names(draft, "target", settings.target or ())
        inferred = script.targets if script else ()
        more = self._names(draft, "target", draft.more_targets)
        targets = tuple(dict.fromkeys([*more, *(declared or inferred)]))
        scratch = frozenset({*inferred, *(script.scratch if script else ())} - {*targets})
        statements = tuple(map(self._through_views, script.statements)) if script else ()
        sources = self._sources(draft, settings, script, {*targets, *scratch})
        unlisted = sources.keys() | targets | scratch
        read = {table for statement in statements for table in statement.reads}
        if draft.code:
            read = read.union(
                *map(self._bases, self._names(draft, "sources", settings.sources or ()))
            )
        job = Job(
            name=draft.name,
            file=draft.document.file,
            line=draft.document.line(),
            kind=_kind(draft),
            group=draft.group,
            batch=batch,
            stage=stage,
            settings=settings,
            targets=targets,
            sources=sources,
            traits=Traits(),
            fingerprint=self._fingerprint(draft, statements, targets),
            statements=statements,
            scratch=scratch,
            ignored=frozenset(read - unlisted),
            load=draft.load,
            command=draft.command,
            producer=draft.producer,
            calendar=self.layout.batches[batch].calendar,
            only_views=bool(targets) and all(name in self.views for name in targets),
            dated_file=bool(draft.load and _names_in(draft.load.load) & DATE_PLACEHOLDERS),
        )
        return with_traits(job, self.layout.batches[batch], script.traits if script else None)

    def _inherit(self, draft: JobDraft) -> JobSettings:
        """The job's own settings, over those of its group, over the project's `defaults`."""
        project = self.project.settings
        layers = [project.defaults, project.groups.get(draft.group), draft.settings]
        given = [layer for layer in layers if layer and layer.model_fields_set]
        if len(given) < 2:
            return given[0] if given else draft.settings
        values = {name: getattr(layer, name) for layer in given for name in layer.model_fields_set}
        return draft.settings.model_copy(update=values)

    def _names(self, draft: JobDraft, setting: str, names: Iterable[str]) -> list[str]:
        canonical = []
        for name in names:
            try:
                values = {"params": self.project.settings.params}
                text = render_text(name, values) if "{{" in name else name
                canonical.append(table_name(text, self.project.sql_context))
            except (ValueError, JobError) as error:
                self.problems.append(draft.document.problem((setting, name), str(error), ""))
        return canonical

    def _bases(self, name: str) -> set[str]:
        """The table or view `name`, and every table that it reads through views."""
        return reachable([name], lambda view: self.views.get(view, ()))

    def _through_views(self, statement: Statement) -> Statement:
        if statement.reads.isdisjoint(self.views):
            return statement
        return replace(statement, reads=frozenset().union(*map(self._bases, statement.reads)))

    def _sources(
        self, draft: JobDraft, settings: JobSettings, script: Script | None, own: set[str]
    ) -> dict[str, Source]:
        read, dated = (script.sources, script.date_columns) if script else ({}, {})
        needs = {
            name: need
            for text, need in (settings.sources or {}).items()
            for name in self._names(draft, "sources", [text])
        }
        sources: dict[str, Source] = {}
        for name in {**read, **needs}:
            for table in sorted(self._bases(name) - own - self.setup_views):
                need = needs.get(table) or needs.get(name, "required")
                if need == "ignore":
                    continue
                narrowed = read.get(name, DateFilter.NONE) if table == name else DateFilter.NONE
                if table in sources and sources[table].filter != narrowed:
                    narrowed = DateFilter.NONE
                required = need == "required" or (table in sources and sources[table].required)
                columns = dated.get(name, ()) if narrowed is not DateFilter.NONE else ()
                sources[table] = Source(required, narrowed, columns)
        return dict(sorted(sources.items()))

    def _fingerprint(
        self, draft: JobDraft, statements: tuple[Statement, ...], targets: tuple[str, ...]
    ) -> str:
        if statements:
            return digest(*(statement.fingerprint for statement in statements))
        if draft.producer:
            return digest(
                draft.producer.identity(draft.code, self.project.settings.params), targets
            )
        load = draft.load and draft.load.model_dump(exclude_defaults=True, exclude={"settle"})
        texts = [draft.load.load] if draft.load else draft.command
        used = {name.split(".")[1] for t in texts for name in _names_in(t) if "params." in name}
        params = sorted((name, self.project.settings.params.get(name)) for name in used)
        return digest(load, draft.command, targets, params)


def _kind(draft: JobDraft) -> JobKind:
    if draft.producer:
        return JobKind.EXTRACT if isinstance(draft.producer, ExtractSettings) else JobKind.PYTHON
    return JobKind.SQL if draft.parts else JobKind.LOAD if draft.load else JobKind.COMMAND


def _is_snapshot(draft: JobDraft) -> bool:
    """Running it again for an old date would bring today's rows, so a replay needs checkpoints."""
    return isinstance(draft.producer, ExtractSettings) and draft.producer.mode == "replace"


def with_traits(job: Job, batch: Batch, inferred: Traits | None = None) -> Job:
    """The job with its traits: inferred from what it runs, unless its settings declare them."""
    if job.load:
        traits = _load_traits(job.load.mode, job.targets)
    elif job.producer:
        traits = _load_traits(job.producer.mode, job.targets)
        if job.producer.mode == "append":
            traits = replace(traits, repeatable=False, why_not_repeatable="it appends its rows")
    elif job.command:
        traits = Traits()
    else:
        traits = (inferred or infer_traits(job.statements)).for_contexts(batch.settings.context)
    settings = job.settings
    if settings.by_date is not None:
        # The SQL of a job that is declared by-date says nothing about contexts.
        opaque = bool(job.command or job.unresolved)
        traits = replace(
            traits,
            by_date=settings.by_date,
            by_context=traits.by_context or (settings.by_date and opaque),
            repeatable=traits.repeatable or settings.by_date,
            dates=_declared_dates(job, traits) if settings.by_date else {},
        )
    if settings.repeatable is not None:
        why = "" if settings.repeatable else "it is declared `repeatable: false`"
        traits = replace(traits, repeatable=settings.repeatable, why_not_repeatable=why)
    if settings.repeatable is False:
        traits = replace(traits, replaces=frozenset(), dates={})
    if settings.by_date is not None or settings.repeatable is not None:
        traits = with_consumption(traits, job.statements)  # No setting brings back a used-up input.
    return replace(job, traits=traits)


def _declared_dates(job: Job, traits: Traits) -> dict[str, DateRows]:
    return {
        table: traits.dates.get(table) or date_rows(job.statements, table) or DateRows()
        for table in job.targets
        if table not in traits.replaces
    }


def with_switches(job: Job, batch: Batch, switches: Switches) -> Job:
    """The job as operators have switched it and its statements on or off.

    Its traits are worked out again: with its DELETE off, a job is no longer repeatable.
    """
    if job.name in switches.jobs:
        active = {"active": switches.jobs[job.name]}
        job = replace(job, settings=job.settings.model_copy(update=active))
    if switches.streams:
        marked = mark_streams(job.statements, switches.streams, job.sources)
        job = with_traits(replace(job, statements=marked), batch)
    if job.name not in switches.statements:
        return job
    statements = list(job.statements)
    for number, record in switches.statements[job.name].items():
        index, on = switched_position(job, int(number), record), record[1]
        if index is not None:
            statements[index] = replace(statements[index], enabled=on)
    return with_traits(replace(job, statements=tuple(statements)), batch)


def switch_record(job: Job, index: int, on: bool) -> tuple[str, bool, str, int]:
    """What the ledger keeps of a statement's switch, to find the statement again after edits."""
    fingerprint = job.statements[index].fingerprint
    twins = sum(each.fingerprint == fingerprint for each in job.statements)
    return fingerprint, on, _surroundings(job, index), twins


def switched_position(job: Job, number: int, record: Sequence[Any]) -> int | None:
    """The index of the statement that a stored switch applies to, or None if it has gone.

    A switch follows its statement when that moves. It outlasts an edit of the statement only if
    that still does the same to the same tables, between the same neighbours.
    """
    fingerprint, (surroundings, twins) = record[0], record[2:] or ("", 1)
    same = [index for index, s in enumerate(job.statements) if s.fingerprint == fingerprint]
    in_place = [n for n in range(len(job.statements)) if _surroundings(job, n) == surroundings]
    if len(same) >= int(twins):
        in_place = [index for index in same if index in in_place] or same
    return min(in_place, key=lambda index: abs(index + 1 - number), default=None)


def _surroundings(job: Job, index: int) -> str:
    keys = ["", *(each.fingerprint for each in job.statements), ""]
    statement = job.statements[index]
    return digest(keys[index], statement.verb, sorted(statement.writes), keys[index + 2])


def _load_traits(mode: str, targets: tuple[str, ...]) -> Traits:
    """Every load is repeatable: `append` never loads one file twice."""
    writes = frozenset(targets)
    if mode == "by_date":
        return Traits(
            by_date=True,
            by_context=True,
            clears=dict.fromkeys(targets, Clearing.DATE),
            writes=writes,
            dates=dict.fromkeys(targets, DateRows(("business_date",))),
        )
    if mode == "replace":
        return Traits(clears=dict.fromkeys(targets, Clearing.ALL), writes=writes, replaces=writes)
    return Traits(writes=writes, only_appends=True)


def _names_in(text: str) -> frozenset[str]:
    try:
        return placeholder_names(text)
    except ValueError:
        return frozenset()
