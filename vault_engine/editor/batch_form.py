"""A batch's settings as the fields of a form, and a filled-in form as settings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from vault_engine.common.errors import Refusal
from vault_engine.editor.form_fields import (
    EXACT_TEXT,
    LIST,
    SWITCH,
    TEXT,
    VALUE,
    WEEKDAY_LIST,
    FieldKind,
)

Row = dict[str, str]
"""Under `was` is the position of the entry in the file that it shows. A new row has none."""

_BATCH = {"groups": LIST, "rerun": TEXT, "stop_on_failure": SWITCH}
_SCHEDULE = {"schedule": TEXT, "timezone": TEXT}
_CALENDAR = dict.fromkeys(("every", "cron", "start", "end", "timezone"), TEXT) | {
    "weekdays": WEEKDAY_LIST,
    "holidays": LIST,
    "dates": LIST,
    "due": TEXT,
    "auto_init": SWITCH,
}
_STAGE = {"name": TEXT, "groups": LIST, "after": LIST, "validate_sql": TEXT, "rerun": TEXT} | {
    "partial": SWITCH,
    "stop_on_failure": SWITCH,
}
FIELDS = ("name", "timing", *_BATCH, *_SCHEDULE, *(f"calendar.{name}" for name in _CALENDAR))
COLUMNS = {
    "stages": tuple(_STAGE),
    "pairs": ("first", "last"),
    "context": ("name", "value"),
    "context_renamed_from": ("name", "value"),
    "params": ("name", "kind", "value"),
    "switches": ("name", "active"),
}


@dataclass
class BatchForm:
    fields: dict[str, str]
    rows: dict[str, list[Row]] = field(default_factory=dict)

    def on_top_of(self, base: "BatchForm", theirs: "BatchForm") -> tuple["BatchForm", list[str]]:
        """`theirs` with what this form changed in `base`, and the parts that both changed."""
        merged, clashes = BatchForm(dict(theirs.fields), dict(theirs.rows)), []
        for name, value in self.fields.items():
            if value != (was := base.fields.get(name)):
                merged.fields[name] = value
                clashes += [name] * (theirs.fields[name] not in (value, was))
        for section, rows in self.rows.items():
            if rows == (before := base.rows.get(section)):
                continue
            if theirs.rows[section] != before:
                places = {_label(row): row["was"] for row in theirs.rows[section]}
                rows = [row | {"was": places.get(_label(row), "")} for row in rows]
                clashes += [section] * (rows != theirs.rows[section])
            merged.rows[section] = rows
        return merged, clashes


def form_of(data: Mapping[str, Any], name: str, groups: Iterable[str] = ()) -> BatchForm:
    """`groups` get a switch each. With no name, it is the form for a new batch."""
    batch = mapping(mapping(data.get("batches")).get(name))
    timing = "calendar" if "calendar" in batch or not name else "schedule" * ("schedule" in batch)
    calendar = _shown(mapping(batch.get("calendar")), _CALENDAR)
    fields = {"name": name, "timing": timing} | _shown(batch, _BATCH | _SCHEDULE)
    switched = mapping(data.get("groups"))
    rows = {
        "stages": [_shown(mapping(stage), _STAGE) for stage in listed(batch.get("stages"))],
        "pairs": [_shown(_ends(pair), _PAIR) for pair in listed(batch.get("pairs"))],
        "context": _named_rows(batch.get("context"), LIST),
        "context_renamed_from": _named_rows(batch.get("context_renamed_from"), TEXT),
        "params": [
            {
                "name": key,
                "kind": "text" if isinstance(v, str) else "value",
                "value": VALUE.shown(v),
            }
            for key, v in mapping(data.get("params")).items()
        ],
        "switches": [
            {"name": group, "active": SWITCH.shown(mapping(switched.get(group)).get("active"))}
            for group in groups
        ],
    }
    return BatchForm(
        fields | {f"calendar.{key}": value for key, value in calendar.items()},
        {
            section: [row | {"was": str(number)} for number, row in enumerate(some)]
            for section, some in rows.items()
        },
    )


def with_form(data: Mapping[str, Any], form: BatchForm) -> dict[str, Any]:
    """The settings of the whole file. What the form does not show stays as it is."""
    batches, name = mapping(data.get("batches")), form.fields["name"]
    result = dict(data) | {"batches": batches | {name: _batch(mapping(batches.get(name)), form)}}
    _put(result, "params", _params(mapping(data.get("params")), form.rows["params"]))
    groups = dict(mapping(data.get("groups")))
    for row in form.rows["switches"]:
        _put(groups, row["name"], _filled(groups.get(row["name"]), row, {"active": SWITCH}))
    _put(result, "groups", groups)
    return result


def renamed_stages(data: Mapping[str, Any], form: BatchForm) -> dict[str, str]:
    """New names by old, of those whose old name no stage has now."""
    old = form_of(data, form.fields["name"]).rows["stages"]
    names = {row["name"].strip() for row in form.rows["stages"]}
    pairs = ((mapping(_origin(old, r)).get("name"), r["name"].strip()) for r in form.rows["stages"])
    return {was: now for was, now in pairs if was and now and was not in names}


def mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


_PAIR = {"first": TEXT, "last": TEXT}


def _batch(old: dict[str, Any], form: BatchForm) -> dict[str, Any]:
    fields, batch = form.fields, dict(old)
    if fields["timing"] == "calendar":
        typed = {name: fields[f"calendar.{name}"] for name in _CALENDAR}
        batch["calendar"] = _filled(old.get("calendar"), typed, _CALENDAR)
    else:
        batch.pop("calendar", None)
    if fields["timing"] != "schedule":
        batch.pop("schedule", None)
        if fields["timing"]:
            batch.pop("timezone", None)
    elif not fields["schedule"].strip():
        raise Refusal("The schedule is empty.", "Give a cron expression, or choose On request.")
    batch = _filled(batch, fields, _BATCH | (_SCHEDULE if fields["timing"] == "schedule" else {}))
    rows = {section: list(filter(_has_text, some)) for section, some in form.rows.items()}
    stages, pairs = listed(old.get("stages")), listed(old.get("pairs"))
    stages = [_filled(_origin(stages, row), row, _STAGE) for row in rows["stages"]]
    _put(batch, "stages", [stage | {"groups": stage.get("groups", [])} for stage in stages])
    ends = (_filled(_ends(_origin(pairs, row)), row, _PAIR) for row in rows["pairs"])
    _put(batch, "pairs", [[each.get("first", ""), each.get("last", "")] for each in ends])
    for section, kind in (("context", LIST), ("context_renamed_from", TEXT)):
        values = list(mapping(old.get(section)).values())
        named = _by_name(rows[section], section).items()
        _put(batch, section, {k: kind.value(r["value"], _origin(values, r)) for k, r in named})
    return batch


def _params(old: dict[str, Any], rows: list[Row]) -> dict[str, Any]:
    found = {}
    for name, row in _by_name(filter(_has_text, rows), "params").items():
        was, as_text = _origin(list(old.values()), row), row["kind"] != "value"
        kept = was if isinstance(was, str) == as_text else "" if as_text else None
        found[name] = (EXACT_TEXT if as_text else VALUE).value(row["value"], kept)
    return found


def _shown(settings: Mapping[str, Any], kinds: Mapping[str, FieldKind]) -> Row:
    return {name: kind.shown(settings.get(name)) for name, kind in kinds.items()}


def _filled(old: Any, typed: Row, kinds: Mapping[str, FieldKind]) -> dict[str, Any]:
    settings = dict(mapping(old))
    for name, kind in kinds.items():
        _put(settings, name, kind.value(typed[name], settings.get(name)))
    return settings


def _put(settings: dict[str, Any], name: str, value: Any) -> None:
    """An empty value is left out, unless the file has it so."""
    if value not in (None, [], {}):
        settings[name] = value
    elif settings.get(name) not in (None, [], {}):
        del settings[name]


def _named_rows(settings: Any, kind: FieldKind) -> list[Row]:
    return [{"name": name, "value": kind.shown(value)} for name, value in mapping(settings).items()]


def _by_name(rows: Iterable[Row], section: str) -> dict[str, Row]:
    found: dict[str, Row] = {}
    for row in rows:
        if not (name := row["name"].strip()) or not name.isprintable():
            raise Refusal(f"A row of `{section}` has no usable name.", "Name it, or remove it.")
        if found.setdefault(name, row) is not row:
            raise Refusal(f"`{section}` has `{name}` twice.", "Keep one of them.")
    return found


def _ends(pair: Any) -> dict[str, Any]:
    return dict(zip(_PAIR, listed(pair), strict=False))


def _origin(entries: list[Any], row: Row) -> Any:
    return next((entry for number, entry in enumerate(entries) if str(number) == row["was"]), None)


def _label(row: Row) -> str:
    return row.get("name", row.get("first", ""))


def _has_text(row: Row) -> bool:
    return any(value.strip() for name, value in row.items() if name not in ("was", "kind"))
