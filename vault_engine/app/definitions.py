"""Gathers a project's job definitions, wherever they are kept."""

import os
from contextlib import suppress

from vault_engine.catalog.build import build_catalog
from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.job_files import JOB_SUFFIXES, definition_files, python_job_files
from vault_engine.catalog.project import SETTINGS_FILE, Project


def load_catalog(project: Project, earlier: Catalog | None = None) -> Catalog:
    """Never raises for a fault: see `Catalog.problems`.

    Live job tables come from their snapshot. Only while that has no rows does it try the
    warehouse, and then without waiting.
    """
    if project.settings.vault is None:
        return build_catalog(project, earlier=earlier)
    from vault_engine.job_tables.gathering import catalog_with_rows

    return catalog_with_rows(project)


def has_live_tables(project: Project) -> bool:
    """Whether the project keeps a job table in its warehouse, and not only in files."""
    return bool(project.settings.vault and project.settings.vault.tables)


def refresh(project: Project) -> str | None:
    """Read the job tables afresh, if that needs no waiting. If not, returns a notice."""
    if not has_live_tables(project):
        return None
    from vault_engine.job_tables.snapshot import snapshot_notice, try_snapshot

    return snapshot_notice(project, try_snapshot(project))


def refresh_if_due(project: Project, now: float | None = None) -> None:
    """`refresh` for a sensor: at most once in `vault.refresh`, however often it is called."""
    if has_live_tables(project):
        from vault_engine.job_tables.snapshot import try_snapshot_if_due

        try_snapshot_if_due(project, now)


def definitions_stamp(project: Project) -> int:
    """Changes when the definitions do. It is cheap, and means something only in this process."""
    root = project.root
    files = definition_files(root, "jobs", JOB_SUFFIXES) + definition_files(
        root, "setup", (".sql",)
    )
    files += map(str, list(python_job_files(root, files)))
    if vault := project.settings.vault:
        from vault_engine.job_tables.snapshot import snapshot_path

        files += [*vault.files.values(), str(snapshot_path(project))]
    stamps = []
    for file in (SETTINGS_FILE, ".env", *files):
        with suppress(OSError):
            seen = os.stat(os.path.join(root, file))
            stamps.append((file, seen.st_size, seen.st_mtime_ns, seen.st_ctime_ns))
    return hash(tuple(stamps))
