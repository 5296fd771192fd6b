"""Reads YAML into checked settings, and remembers the line of every key."""

import copy
import re
import typing
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from vault_engine.common.errors import BadValue, Problem, nearest, suggest

MAX_CHARACTERS = 2_000_000
MAX_DEPTH = 40
MAX_VALUES = 200_000

Model = TypeVar("Model", bound=BaseModel)
KeyPath = tuple[str | int, ...]

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_INTEGER = re.compile(r"-?(0|[1-9]\d{0,30})")
_DECIMAL = re.compile(r"-?(0|[1-9]\d*)\.\d+")
_EXPECTED = {
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "string": "text",
    "dict": "settings, written `name: value`",
    "model": "settings, written `name: value`",
    "tuple": "a list",
}


@dataclass(frozen=True)
class Document:
    """A YAML file's values, with the line of each key, for messages."""

    file: str
    data: dict[str, Any] = field(default_factory=dict)
    lines: Mapping[KeyPath, int] = field(default_factory=dict)

    def line(self, *path: str | int) -> int:
        while path and path not in self.lines:
            path = path[:-1]
        return self.lines.get(path, 1)

    def problem(self, path: KeyPath, message: str, fix: str) -> Problem:
        return Problem(self.file, self.line(*path), message, fix)


class _Unreadable(Exception):
    def __init__(self, line: int, message: str, fix: str) -> None:
        self.details = (line, message, fix)


def parse_yaml(text: str, file: str, problems: list[Problem], line: int = 1) -> Document | None:
    """None, with a problem added, if it is not readable. `text` starts at `line` of its file."""
    reader = _Reader(line)
    try:
        data = reader.read(text)
    except _Unreadable as error:
        problems.append(Problem(file, *error.details))
        return None
    return Document(file, data, reader.lines)


def yaml_events(text: str) -> list[yaml.Event]:
    """Where each key and value is, as the reader sees them."""
    return list(yaml.parse(text, _Parser))


class _Reader:
    """Builds plain values itself, because YAML 1.1 reads NO, 06:00 and 007 as other things."""

    def __init__(self, first_line: int) -> None:
        self.first_line = first_line
        self.lines: dict[KeyPath, int] = {(): first_line}
        self.count = 0

    def read(self, text: str) -> dict[str, Any]:
        if len(text) > MAX_CHARACTERS:
            message = f"The YAML is longer than {MAX_CHARACTERS:,} characters."
            raise _Unreadable(self.first_line, message, "Move data out of it.")
        try:
            self._check_depth(text)
            root = yaml.compose(text, _Parser)
        except yaml.YAMLError as error:
            raise self._syntax_error(error, text) from error
        data = {} if root is None else self._value(root, ())
        if not isinstance(data, dict):
            message = "The YAML does not hold settings."
            raise _Unreadable(self.first_line, message, "Write one `name: value` on each line.")
        return data

    def _check_depth(self, text: str) -> None:
        depth = 0
        for event in yaml.parse(text, _Parser):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise self._too_big(event.start_mark.line if event.start_mark else 0)

    def _too_big(self, line: int) -> _Unreadable:
        message = (
            f"The YAML nests deeper than {MAX_DEPTH} levels or has over {MAX_VALUES:,} values."
        )
        return _Unreadable(self.first_line + line, message, "Flatten it, and use fewer aliases.")

    def _syntax_error(self, error: yaml.YAMLError, text: str) -> _Unreadable:
        mark = getattr(error, "problem_mark", None)
        lines = text.split("\n")
        at = min(mark.line, len(text.rstrip().split("\n")) - 1) if mark else 0
        if "nesting depth" in str(error):
            return self._too_big(at)
        fix = "Check the indentation, brackets and quotes."
        if "\xa0" in "".join(lines[max(at - 1, 0) : at + 1]):
            fix = "Replace the non-breaking space on this line or the one above with a plain one."
        elif "\t" in lines[at]:
            fix = "Indent with spaces, not tabs."
        elif "{{" in lines[at] or "${" in lines[at]:
            fix = "Put double quotes around a value that holds braces."
        cause = getattr(error, "problem", None) or str(error).split("\n")[0]
        return _Unreadable(self.first_line + at, f"The YAML cannot be read: {cause}.", fix)

    def _value(self, node: yaml.Node, path: KeyPath) -> Any:
        self.count += 1
        if len(path) > MAX_DEPTH or self.count > MAX_VALUES:
            raise self._too_big(node.start_mark.line)
        self.lines.setdefault(path, self.first_line + node.start_mark.line)
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _plain(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*path, index)) for index, item in enumerate(node.value)]
        return self._mapping(node, path)

    def _mapping(self, node: yaml.Node, path: KeyPath) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            line = self.first_line + key.start_mark.line
            if not isinstance(key, yaml.ScalarNode):
                fix = "Put double quotes around a value that starts with a placeholder."
                raise _Unreadable(line, "A name was expected here.", fix)
            if key.value == "<<" and isinstance(value, yaml.MappingNode):
                merged |= self._value(value, path)
                continue
            if key.value in own:
                raise _Unreadable(line, f"`{key.value}` is set twice.", "Keep one of them.")
            self.lines[(*path, key.value)] = line
            own[key.value] = self._value(value, (*path, key.value))
        return merged | own


def _plain(text: str) -> object:
    lowered = text.lower()
    if lowered in ("", "~", "null"):
        return None
    if lowered in ("true", "false"):
        return lowered == "true"
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text) and repr(float(text)) == text:
        return float(text)
    return text


def checked(
    model: type[Model], document: Document, problems: list[Problem], faulty: set[str] | None = None
) -> Model | None:
    """Validates the document, and returns its settings without the faulty ones.

    Each fault is added to `problems`, and the top-level setting that it concerns to `faulty`.
    """
    data = document.data
    for round_number in range(MAX_DEPTH):
        try:
            return model.model_validate(data)
        except ValidationError as error:
            faults = [(_key_path(data, fault["loc"]), fault) for fault in error.errors()]
        if round_number == 0:
            problems.extend(_explain(model, document, path, fault) for path, fault in faults)
            data = copy.deepcopy(data)
            if faulty is not None:
                keys = {str(path[0]) for path, _ in faults if path}
                faulty.update(nearest(key, model.model_fields) or key for key in keys)
        if not all(path for path, _ in faults):
            break
        for path, _ in faults:
            _remove(data, path)
    return None


def _key_path(data: Any, location: KeyPath) -> KeyPath:
    """The part of an error's location that exists in the file."""
    path: list[str | int] = []
    for step in location:
        in_list = isinstance(data, list) and isinstance(step, int) and step < len(data)
        if in_list or (isinstance(data, dict) and step in data):
            data = data[step]
            path.append(step)
    return tuple(path)


def _remove(data: Any, path: KeyPath) -> None:
    while isinstance(path[-1], int):
        path = path[:-1]
    with suppress(KeyError, IndexError):
        for step in path[:-1]:
            data = data[step]
        del data[path[-1]]


def _explain(
    model: type[BaseModel], document: Document, path: KeyPath, fault: ErrorDetails
) -> Problem:
    kind, location = fault["type"], fault["loc"]
    name = ".".join(str(step) for step in path if isinstance(step, str))
    if kind == "extra_forbidden":
        fix = suggest(str(location[-1]), _setting_names(model, location[:-1]), most=40)
        return document.problem(path, f"`{name}` is not a setting.", fix)
    if kind == "missing":
        where = f" from `{name}`" if name else ""
        return document.problem(path, f"`{location[-1]}` is missing{where}.", "Add it.")
    if kind == "value_error":
        error = fault["ctx"]["error"]
        cause, fix = (error.cause, error.fix) if isinstance(error, BadValue) else (str(error), "")
        return document.problem(path, f"In `{name}`: {cause}" if name else cause, fix)
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", fault.get("ctx", {}).get("expected", ""))
        fix = suggest(str(fault["input"]), choices)
        return document.problem(path, f"`{name}` cannot be `{fault['input']}`.", fix)
    expected = _EXPECTED.get(kind.split("_")[0])
    fix = f"Give {expected}." if expected else fault["msg"].replace("Input", "It") + "."
    state = "is empty" if fault["input"] is None else "has a value that does not fit"
    return document.problem(path, f"`{name}` {state}.", fix)


def _setting_names(model: type[BaseModel], location: KeyPath) -> list[str]:
    models = [model]
    skip_key = False
    for step in location:
        fields = [m.model_fields[step] for m in models if step in m.model_fields]
        if fields and not skip_key:
            models = [m for f in fields for m in models_in(f.annotation)]
            skip_key = typing.get_origin(fields[0].annotation) is dict
        else:
            skip_key = False
    return [name for m in models for name in m.model_fields]


def models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from models_in(argument)
