"""How a setting's value is shown in a field, and what the text in a field stands for."""

import csv
import json
import re
from collections.abc import Callable
from io import StringIO
from typing import Any, NamedTuple

from vault_engine.catalog.fields import WEEKDAYS, weekday_number
from vault_engine.catalog.project import VARIABLE
from vault_engine.catalog.yaml_files import parse_yaml
from vault_engine.common.errors import BadValue, Refusal
from vault_engine.common.secrets import HIDDEN, redact

_UNWRITABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class FieldKind(NamedTuple):
    spell: Callable[[Any], str]
    parse: Callable[[str], Any]
    """None leaves the setting out."""

    def shown(self, value: Any) -> str:
        return redact(self.spell(_texts(value, lambda text: text.replace("${$}", "$"))))

    def value(self, typed: str, old: Any) -> Any:
        """A field that was left alone keeps its value, however the file spells that."""
        if typed == (shown := self.shown(old)):
            return old
        if found := _UNWRITABLE.search(typed):
            raise Refusal(
                f"A field holds the invisible character U+{ord(found[0]):04X}.", "Retype it."
            )
        if HIDDEN in typed and HIDDEN in shown and HIDDEN not in self.spell(old):
            raise Refusal(f"`{typed}` has a secret hidden as {HIDDEN}.", "Type the whole value.")
        variables = set(VARIABLE.findall(json.dumps(old))) - {"$"}

        def as_text(found: re.Match[str]) -> str:
            """Only a variable that the setting already reads stays one."""
            return found[0] if found[1] in variables else "${$}" + found[0][1:]

        return _texts(self.parse(typed), lambda text: VARIABLE.sub(as_text, text))


def _texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _spell(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def _spell_list(value: Any) -> str:
    items = map(_spell, value if isinstance(value, list) else [value])
    return ", ".join(
        '"' + item.replace('"', '""') + '"' if set(item) & set(',"') else item for item in items
    )


def _parse_list(text: str) -> list[str] | None:
    try:
        rows = list(csv.reader(StringIO(text), skipinitialspace=True, strict=True))
    except csv.Error:
        raise Refusal(
            f"`{text:.60}` is not a list.", "Put commas between its items, and close each quote."
        ) from None
    return [item.strip() for row in rows for item in row if item.strip()] or None


def _spell_weekdays(value: Any) -> str:
    try:
        numbers = {weekday_number(day) for day in (value if isinstance(value, list) else [value])}
    except BadValue:
        return ""
    return ", ".join(WEEKDAYS[number][:3] for number in sorted(numbers))


def _parse_value(text: str) -> Any:
    document = parse_yaml(f"value: {text}", "", [])
    if document is None or len(document.data) > 1 or isinstance(document.data["value"], str):
        raise Refusal(
            f"`{text:.60}` is not a number, true, false or a list such as [1, 2].",
            "Correct it, or choose Text for it.",
        )
    return document.data["value"]


TEXT = FieldKind(_spell, lambda text: text.strip() or None)
EXACT_TEXT = FieldKind(_spell, str)
LIST = FieldKind(_spell_list, _parse_list)
WEEKDAY_LIST = FieldKind(_spell_weekdays, _parse_list)
SWITCH = FieldKind(_spell, lambda text: {"true": True, "false": False}.get(text, text or None))
VALUE = FieldKind(_spell, _parse_value)
"""A parameter that is not text."""
