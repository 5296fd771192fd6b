"""The batch editor's page. Every button sends the whole form, which is then drawn again."""

import json
import re
from dataclasses import asdict
from itertools import islice, takewhile
from typing import Any

from starlette.responses import Response

from vault_console.web.rendering import link
from vault_console.web.visit import Fields, Visit
from vault_engine.app.editing import (
    EditPreview,
    catalog_as_it_is,
    group_homes,
    preview_edit,
    save_edit,
)
from vault_engine.catalog.batches import DEFAULT_BATCH
from vault_engine.catalog.fields import WEEKDAYS
from vault_engine.catalog.model import Batch
from vault_engine.common.errors import Refusal, suggest
from vault_engine.common.refusals import Forbidden, MalformedRequest, NotFound
from vault_engine.editor.batch_form import COLUMNS, FIELDS, BatchForm, form_of, mapping
from vault_engine.editor.settings_file import FileChanged, SettingsFile

DATES_SHOWN = 8

_DAYS = [day[:3] for day in WEEKDAYS]
_ROW_BUTTON = re.compile(rf"(add|remove|up|down) ({'|'.join(COLUMNS)}) (\d{{1,6}})")


class _Editing:
    """The form of one request, beside the file as it now is."""

    def __init__(self, visit: Visit) -> None:
        if not visit.request.app.state.edits:
            raise Forbidden("The editor is off.", "Start the server with: qvault serve --edit")
        self.visit, self.name = visit, visit.request.query_params.get("batch", "")
        self.site = visit.request.app.state.sites.home
        self.file = SettingsFile.read(visit.vault.project.root)
        # After reading the file, so that the project is never the older of the two.
        self.site.follow_edits(now=visit.vault.project.text != self.file.text)
        self.vault = self.site.vault
        self.declared = mapping(self.file.data.get("batches"))
        catalog = catalog_as_it_is(self.vault)
        self.homes, self.batch = group_homes(catalog), catalog.batches.get(self.name)
        own = [group for group, home in self.homes.items() if home == self.name]
        self.base = self.form = form_of(self.file.data, self.name, own)

    def page(self, status: int = 200, preview: EditPreview | None = None, **more: Any) -> Response:
        batch = preview.batch if preview else self.batch
        context = {"focus": "", "refusal": "", "clashes": []} | more
        if batch and (batch.calendar or batch.schedule):
            context["zone"] = batch.zone
        return self.visit.page(
            "editor",
            status,
            name=self.name,
            form=self.form,
            base=json.dumps(asdict(self.base)),
            version=self.file.version,
            homes=self.homes,
            days=_DAYS,
            preview=preview,
            batch=batch,
            coming=_coming(batch, self.vault.clock()) if batch else [],
            refresh=0,
            **context,
        )

    def preview(self) -> EditPreview:
        name = self.form.fields["name"]
        if not name or not name.isprintable():
            raise Refusal("The batch has no usable name.", "Give it one.")
        if not self.name and name in self.declared:
            raise Refusal(f"There is a batch `{name}` already.", "Choose another name.")
        return preview_edit(self.vault, self.file, self.form)

    def take_up_new_file(self) -> Response:
        """The file stays as it is, and so does what was typed."""
        try:
            began_with = BatchForm(**json.loads(self.visit.fields.text("base")))
            self.form, clashes = self.form.on_top_of(began_with, self.base)
        except (ValueError, TypeError, AttributeError):
            raise MalformedRequest("The form cannot be read.", "Open the editor again.") from None
        changed = {"refusal": str(FileChanged()), "clashes": clashes, "focus": "review"}
        try:
            return self.page(409, self.preview(), **changed)
        except Refusal:
            return self.page(409, None, **changed)


def editor(visit: Visit) -> Response:
    editing = _Editing(visit)
    if editing.name not in ("", DEFAULT_BATCH, *editing.declared):
        hint = suggest(editing.name, editing.declared)
        raise NotFound(f"vault.yaml has no batch `{editing.name}`.", hint)
    return editing.page()


def edit(visit: Visit) -> Response:
    editing, fields = _Editing(visit), visit.fields
    editing.form = form = _posted(fields, editing.name)
    if fields.text("version") != editing.file.version:
        return editing.take_up_new_file()
    if button := _ROW_BUTTON.fullmatch(fields.text("do")):
        return editing.page(focus=_change_rows(form, button[1], button[2], int(button[3])))
    preview = None
    try:
        preview = editing.preview()
        if fields.text("do") != "save":
            return editing.page(preview=preview, focus="review")
        if preview.can_be_saved and fields.text("previewed") != preview.key:
            raise Refusal("This is not what you previewed, so it was not saved.", "Look again.")
        if preview.can_be_saved and preview.consequences and not fields.text("accepted"):
            raise Refusal("Nothing was saved.", "Read the cautions, and tick the box.")
        name = form.fields["name"]
        save_edit(editing.vault, visit.who.name, editing.file, name, preview)
    except FileChanged:
        editing = _Editing(visit)
        editing.form = form
        return editing.take_up_new_file()
    except Refusal as refusal:
        return editing.page(422, preview, refusal=str(refusal), focus="review")
    editing.site.follow_edits(now=True)
    return visit.done(f"The batch {name} is saved in vault.yaml.", link("/batch", name=name))


def _posted(fields: Fields, batch: str) -> BatchForm:
    def text(name: str) -> str:
        return fields.text(name).replace("\r\n", "\n")

    form = BatchForm({name: text(name) for name in FIELDS})
    form.fields["name"] = batch or text("name").strip()
    form.fields["calendar.weekdays"] = ", ".join(day for day in _DAYS if text(f"weekday.{day}"))
    for section, columns in COLUMNS.items():
        there = takewhile(lambda row: text(f"{row}.there"), (f"{section}.{n}" for n in range(9999)))
        form.rows[section] = [{c: text(f"{row}.{c}") for c in (*columns, "was")} for row in there]
    return form


def _change_rows(form: BatchForm, verb: str, section: str, number: int) -> str:
    """Returns the field that is to have the focus."""
    rows, columns = form.rows[section], COLUMNS[section]
    if verb == "add":
        rows.append(dict.fromkeys((*columns, "was"), ""))
        return f"{section}.{len(rows) - 1}.{columns[0]}"
    moved = [rows.pop(number)] if number < len(rows) else []
    if verb == "remove":
        return f"add {section} 0"
    place = min(max(number + (-1 if verb == "up" else 1), 0), len(rows))
    rows[place:place] = moved
    return f"{section}.{place}.{columns[0]}"


def _coming(batch: Batch, now: float) -> list[Any]:
    """A calendar's next periods, or its last if it has ended. For a schedule, its next ticks."""
    if calendar := batch.calendar:
        latest = calendar.latest_due(now)
        periods = calendar.periods(latest.at + 0.5) if latest else calendar.periods()
        return list(islice(periods, DATES_SHOWN)) or [latest]
    ticks = [now]
    while batch.schedule and len(ticks) <= DATES_SHOWN:
        ticks.append(batch.schedule.after(ticks[-1]))
    return ticks[1:]
