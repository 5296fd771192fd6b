"""Wires the batch editor to an open project: checks an edit as a run would, and saves it."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field

from vault_engine.access import audit
from vault_engine.app.definitions import load_catalog
from vault_engine.app.vault import Vault
from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.jobs import digest
from vault_engine.catalog.model import Batch
from vault_engine.catalog.project import DEFAULT_ENVIRONMENT, read_project
from vault_engine.catalog.wait_rules import wait_warnings
from vault_engine.common.errors import Problem, ProjectError, Refusal, VaultError
from vault_engine.editor.batch_form import BatchForm, mapping, renamed_stages, with_form
from vault_engine.editor.consequences import Consequence, consequences
from vault_engine.editor.neighbours import with_neighbours
from vault_engine.editor.settings_file import SettingsFile
from vault_engine.editor.yaml_text import rewritten
from vault_engine.ledger.database import Ledger
from vault_engine.ledger.hub.turns import writing
from vault_engine.ledger.planning import Planning
from vault_engine.ledger.presence import has_ledger
from vault_engine.loads.landing import FolderLanding


@dataclass
class EditPreview:
    text: str
    """The whole of the new file."""
    difference: list[str]
    batch: Batch | None = None
    """As the served environment would have it."""
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    consequences: list[Consequence] = field(default_factory=list)

    @property
    def can_be_saved(self) -> bool:
        refused = self.problems or any(each.refuses for each in self.consequences)
        return bool(self.difference) and not refused

    @property
    def key(self) -> str:
        """Stands for all that a person has seen and accepted."""
        return digest(self.text, self.consequences)


def catalog_as_it_is(vault: Vault) -> Catalog:
    """Even if it has problems, which an edit may be about to mend."""
    return vault.catalog if vault.has_catalog else load_catalog(vault.project)


def group_homes(catalog: Catalog) -> dict[str, str]:
    """The batch of each group, but for the jobs of events. Empty for a group that is in none."""
    known = catalog.project.settings.batches or catalog.batches
    jobs = (job for job in catalog.jobs.values() if not catalog.batches[job.batch].event)
    return dict(sorted({job.group: job.batch * (job.batch in known) for job in jobs}.items()))


def preview_edit(vault: Vault, file: SettingsFile, form: BatchForm) -> EditPreview:
    """Changes nothing. Raises Refusal if the form cannot be put into the file."""
    name, before = form.fields["name"], catalog_as_it_is(vault)
    wanted = with_form(file.data, form)
    wanted = with_neighbours(wanted, name, group_homes(before), renamed_stages(file.data, form))
    text = rewritten(file.text, wanted)
    project = vault.project
    edited = load_catalog(read_project(project.root, project.environment, text), before)
    found = EditPreview(text, file.difference(text), edited.batches.get(name), [*edited.problems])
    if found.problems or not found.difference:
        return found
    found.warnings = sorted(set(wait_warnings(edited)))
    try:
        found.consequences += _consequences(vault, vault.ledger, before, edited, name)
    except ProjectError as error:
        found.problems += error.problems
    overrides = mapping(mapping(file.data.get("environments")).get(project.environment))
    if name in mapping(overrides.get("batches")) or _overrides_params(overrides, file, wanted):
        note = f"`environments.{project.environment}` has settings of its own for this batch or"
        found.consequences.append(Consequence(f"{note} these params, and there they still win."))
    for other in sorted({DEFAULT_ENVIRONMENT, *project.settings.environments}):
        for each in (
            _elsewhere(vault, before, other, text, name) if other != project.environment else ()
        ):
            found.consequences.append(each._replace(text=f"In `{other}`: {each.text}"))
    return found


def save_edit(vault: Vault, actor: str, file: SettingsFile, name: str, edit: EditPreview) -> None:
    """The audit entry commits only if the file was replaced."""
    if not edit.can_be_saved:
        raise Refusal("This edit cannot be saved.", "Mend what its preview shows.")
    action = "batch.edit" if name in mapping(file.data.get("batches")) else "batch.add"
    changed = "\n".join(line for line in edit.difference if line[0] in "+-")
    accepted = " ".join(each.text for each in edit.consequences) or None
    with writing(vault.ledger) as transaction:
        now = vault.clock()
        audit.note(transaction, now, actor, action, name, difference=changed, accepted=accepted)
        file.replace(edit.text)
    vault.ledger.ring()


def _overrides_params(overrides: object, file: SettingsFile, wanted: dict[str, object]) -> bool:
    old, new = mapping(file.data.get("params")), mapping(wanted.get("params"))
    return any(old.get(name) != new.get(name) for name in mapping(mapping(overrides).get("params")))


def _consequences(
    vault: Vault, ledger: Ledger, before: Catalog, edited: Catalog, name: str
) -> list[Consequence]:
    landing = FolderLanding(vault.project.root, trusting=False)  # It asks no remote store.
    planning = Planning(ledger, lambda: edited, vault.clock, lambda _: landing, lambda *_: None)
    return consequences(planning, before, name)


def _elsewhere(
    vault: Vault, here: Catalog, environment: str, text: str, name: str
) -> Iterator[Consequence]:
    """The file serves every environment, and each has its own record of work."""
    root = vault.project.root
    try:
        project = read_project(root, environment)
        before = load_catalog(project, here)
        edited = load_catalog(read_project(root, environment, text), before)
        known = {problem.message for problem in before.problems}
        if new := [problem for problem in edited.problems if problem.message not in known]:
            yield from (Consequence(str(problem), refuses=True) for problem in new)
        elif has_ledger(edited.require_valid().project):
            with closing(Ledger(project)) as ledger:
                yield from _as_run_would(vault, ledger, before, edited, name)
    except VaultError as error:
        why = str(error).partition("\n")[0]
        yield Consequence(f"Its recorded work cannot be checked from here. {why}")


def _as_run_would(
    vault: Vault, ledger: Ledger, before: Catalog, edited: Catalog, name: str
) -> list[Consequence]:
    try:
        return _consequences(vault, ledger, before, edited, name)
    except ProjectError as error:
        return [Consequence(str(problem), refuses=True) for problem in error.problems]
