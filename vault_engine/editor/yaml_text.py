"""Changes a YAML text so that it holds other values, and leaves its other lines as they are.

ruamel.yaml keeps quotes and order, but indents and spaces a whole document its own way, and loses
comments between brackets. So it is given only the smallest entries that differ, without comments.
"""

import json
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from io import StringIO
from typing import Any, NamedTuple

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError, YAMLWarning
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from vault_engine.catalog.yaml_files import parse_yaml, yaml_events
from vault_engine.common.errors import Refusal
from vault_engine.editor.yaml_spans import TextSpan, comments, root_span, without_comments

_PASSES = 4
_MERGE = "<<"
_BARE = re.compile(r"[^\W\d][\w./-]*")
_NOT_TEXT = ("null", "true", "false", "yes", "no", "on", "off", "y", "n")

Lines = list[str]


class _Entry(NamedTuple):
    """A key with its value, or an item of a list."""

    key: str
    above: Lines
    """The comments and empty lines between it and the entry before."""
    lines: Lines
    has_block: bool
    """Its value is a mapping or list with a line for each member."""


def same(one: object, other: object) -> bool:
    """Unlike `==`, it tells 1 from 1.0 and from true."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def rewritten(text: str, wanted: dict[str, Any]) -> str:
    """The text, such that the project's own reader finds just `wanted` in it."""
    # Changing a value that has an anchor changes its aliases too. The next pass writes those out.
    for _ in range(_PASSES):
        if (document := parse_yaml(text, "", [])) is None:
            break
        if same(document.data, wanted):
            return text
        lines = (text if text.endswith("\n") or not text else f"{text}\n").splitlines(True)
        try:
            text = "".join(_block(lines, document.data, wanted))
        except (yaml.YAMLError, YAMLError, LookupError):
            break
    raise Refusal(
        "This change cannot be made without altering other settings in vault.yaml, such as an "
        "alias of an anchor that it removes.",
        "Make it in a text editor.",
    )


def _block(lines: Lines, old: Any, new: Any) -> Lines:
    events = yaml_events("".join(lines))
    if not isinstance(root := events[2] if events[2:] else None, yaml.CollectionStartEvent):
        return lines + _round_trip([], {}, new, 0)
    if root.flow_style:
        return _round_trip(lines, old, new, 0)
    entries, rest = _entries(lines, events)
    indent = len(entries[0].lines[0]) - len(entries[0].lines[0].lstrip(" "))
    change = _mapping if isinstance(new, dict) else _sequence
    return change(entries, old, new, indent) + rest


def _entries(lines: Lines, events: Sequence[Any]) -> tuple[list[_Entry], Lines]:
    """The members of the outermost collection, and the lines that follow them."""
    members: list[Any] = []
    last_lines: list[int] = []
    depth = 0
    for event in events[3:]:
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth < 0:
            break
        if depth == 0 and isinstance(event, yaml.NodeEvent):
            members.append(event)
            last_lines.append(0)
        depth += isinstance(event, yaml.CollectionStartEvent)
        if event.end_mark.index > event.start_mark.index:
            last_lines[-1] = event.end_mark.line - (event.end_mark.column == 0)
    step = 2 if isinstance(events[2], yaml.MappingStartEvent) else 1
    entries, end = [], 0
    for number in range(0, len(members), step):
        head, value = members[number], members[number + step - 1]
        content = (n for n in range(end, len(lines)) if lines[n].lstrip().startswith("-"))
        start = head.start_mark.line if step == 2 else next(content)
        above, end = lines[end:start], max(start, *last_lines[number : number + step]) + 1
        while not lines[end - 1].strip():
            end -= 1
        has_block = isinstance(value, yaml.CollectionStartEvent) and not value.flow_style
        entries.append(_Entry(head.value if step == 2 else "", above, lines[start:end], has_block))
    return entries, lines[end:]


def _mapping(entries: list[_Entry], old: dict[str, Any], new: dict[str, Any], indent: int) -> Lines:
    own = {entry.key for entry in entries}
    inherited = old.keys() - own
    # What a merge brings in can be removed only with the merge. The next pass adds the rest.
    keeps_merge = inherited <= new.keys()
    added: dict[str | None, dict[str, Any]] = {}
    before = None
    for key, value in new.items():
        if key in own:
            before = key
        elif key not in old or not same(old[key], value):
            added.setdefault(before, {})[key] = value
    result: Lines = []
    for entry in entries:
        result += entry.above
        if None in added:
            result += _round_trip([], {}, added.pop(None), indent)
        if entry.key in new:
            result += _value(entry, old[entry.key], new[entry.key], indent)
        elif entry.key == _MERGE and _MERGE not in old and keeps_merge:
            result += entry.lines
        if entry.key in added:
            result += _round_trip([], {}, added[entry.key], indent)
    return result


def _value(entry: _Entry, old: Any, new: Any, indent: int) -> Lines:
    if same(old, new):
        return entry.lines
    if not entry.has_block:
        return _round_trip(entry.lines, {entry.key: old}, {entry.key: new}, indent)
    if new and type(old) is type(new):
        return entry.lines[:1] + _block(entry.lines[1:], old, new)
    return _round_trip([], {}, {entry.key: new}, indent)


def _sequence(entries: list[_Entry], old: list[Any], new: list[Any], indent: int) -> Lines:
    """An item that moves takes along the comments above it. One that goes leaves them."""
    origins, result = _origins(old, new), []
    gone = [number for number in range(len(old)) if number not in origins]
    for value, origin in zip(new, origins, strict=True):
        if origin is None:
            result += _round_trip([], [], [value], indent, flow=not entries[-1].has_block)
            continue
        while gone and gone[0] < origin:
            result += entries[gone.pop(0)].above
        result += entries[origin].above + _item(entries[origin], old[origin], value, indent)
    return result + [line for number in gone for line in entries[number].above]


def _item(entry: _Entry, old: Any, new: Any, indent: int) -> Lines:
    if same(old, new):
        return entry.lines
    if not (entry.has_block and new and type(old) is type(new)):
        return _round_trip(entry.lines, [old], [new], indent)
    first = entry.lines[0]
    if re.fullmatch(r"\s*-\s*(&\S+\s*)?(#.*)?\s*", first):
        return [first, *_block(entry.lines[1:], old, new)]
    lines = _block([first.replace("-", " ", 1), *entry.lines[1:]], old, new)
    at = next(n for n, line in enumerate(lines) if line.strip()[:1] not in ("", "#"))
    lines[at] = f"{' ' * indent}-{lines[at][indent + 1 :]}"
    return lines


def _origins(old: Sequence[Any], new: Sequence[Any]) -> list[int | None]:
    """For each new item, the old one that it is: an equal one, or the one most like it."""
    found: list[int | None] = [None] * len(new)
    for alike in (same, _same_name, _share_a_list, lambda a, b: type(a) is type(b)):
        for number, value in enumerate(new):
            if found[number] is None:
                free = (n for n in range(len(old)) if n not in found and alike(old[n], value))
                found[number] = next(free, None)
    return found


def _same_name(old: Any, new: Any) -> bool:
    return isinstance(old, dict) and isinstance(new, dict) and old.get("name") == new.get("name")


def _share_a_list(old: Any, new: Any) -> bool:
    both = isinstance(old, dict) and isinstance(new, dict)
    return both and any(isinstance(v, list) and new.get(key) == v for key, v in old.items())


def _round_trip(lines: Lines, old: Any, new: Any, indent: int, *, flow: bool = False) -> Lines:
    """The lines, which hold `old`, changed to hold `new`. A displaced comment goes above them."""
    text = "".join(lines)
    root = root_span(text)
    if root.is_flow or any(
        part.is_flow and "\n" in text[part.start : part.end] for part in root.parts
    ):
        changed = text[: root.start] + _in_flow(text, root, old, new) + text[root.end :]
    else:
        changed = "".join(_dumped(without_comments(text), old, new, indent, flow))
        if (found := comments(text)) and found[0].start() < len(lines[0]):
            changed = changed.replace("\n", f"{found[0][0]}\n", 1)
    had, has = (Counter(found[0].strip() for found in comments(t)) for t in (text, changed))
    return [f"{' ' * indent}{each}\n" for each in (had - has).elements()] + changed.splitlines(True)


def _in_flow(text: str, span: TextSpan, old: Any, new: Any) -> str:
    """Brackets over several lines keep their layout, unless members leave or change places."""
    own = text[span.start : span.end]
    if same(old, new):
        return own
    if "\n" not in own or not _only_grows(span, old, new):
        bare = re.sub(r"(?<=[\[{,])\s*\n\s*|\s*\n\s*(?=[]}])", " ", without_comments(own))
        return _on_one_line(bare, old, new)
    step, places = (2, list(old)) if isinstance(old, dict) else (1, list(range(len(old))))
    result, done = "", span.start
    for place, part in zip(places, span.parts[step - 1 :: step], strict=True):
        result += text[done : part.start] + _in_flow(text, part, old[place], new[place])
        done = part.end
    rest = text[done : span.end]
    more = [{k: v} for k, v in new.items() if k not in old] if step == 2 else new[len(old) :]
    added = [_on_one_line("", None, each) for each in more]
    added = [each[1:-1] for each in added] if step == 2 else added
    if not (added and "\n" in rest):
        return ", ".join([result, *added]) + rest
    line_end, _, closing = rest.partition("\n")
    line = text[text.rfind("\n", 0, span.parts[-step].start) + 1 :]
    margin = line[: len(line) - len(line.lstrip(" "))]
    comma = "," * line_end.lstrip().startswith(",")
    below = ",\n".join(margin + each for each in added)
    return f"{result}{'' if comma else ','}{line_end}\n{below}{comma}\n{closing}"


def _only_grows(span: TextSpan, old: Any, new: Any) -> bool:
    if not span.parts or type(old) is not type(new):
        return False
    if isinstance(old, dict):
        return len(span.parts) == 2 * len(old) and old.keys() <= new.keys()
    return _origins(old, new)[: len(old)] == list(range(len(old)))


def _on_one_line(text: str, old: Any, new: Any) -> str:
    lines = _dumped(f"k: {text}\n" if text else "", {"k": old}, {"k": new}, 0, True)
    return "".join(lines).removeprefix("k: ").rstrip("\n")


def _dumped(text: str, old: Any, new: Any, indent: int, flow: bool) -> Lines:
    library = YAML()
    library.preserve_quotes, library.width = True, 1_000_000
    offset = 2 if isinstance(new, dict) else 0
    library.indent(mapping=2, sequence=2 + offset, offset=offset)
    library.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    text = re.sub(rf"(?m)^ {{0,{indent}}}", "", text)
    try:
        with warnings.catch_warnings(action="ignore", category=YAMLWarning):
            tree = library.load(text)
    except (YAMLError, ValueError):  # Such as an alias whose anchor is elsewhere.
        tree = None
    if tree is None or any(isinstance(event, yaml.AliasEvent) for event in yaml_events(text)):
        tree, old = CommentedMap() if isinstance(new, dict) else CommentedSeq(), type(new)()
    _keep_anchors(tree)
    written = StringIO()
    library.dump(_changed(tree, old, new, flow), written)
    lines = written.getvalue().removesuffix("...\n").splitlines(True)
    return [" " * indent + line if line.strip() else line for line in lines]


def _keep_anchors(node: Any) -> None:
    """The library drops those whose aliases are outside the lines that it was given."""
    if isinstance(node, CommentedMap | CommentedSeq):
        node.anchor.always_dump = True
        for member in node.values() if isinstance(node, CommentedMap) else node:
            _keep_anchors(member)


def _changed(node: Any, old: Any, new: Any, flow: bool) -> Any:
    if same(old, new):
        return node
    if isinstance(node, CommentedMap) and isinstance(new, dict) and not node.merge:
        flow = flow or bool(node.fa.flow_style())
        # The library may read a key as a number or a date, where the project reads text.
        keys = dict(zip(old, list(node), strict=True))
        for key in old.keys() - new.keys():
            del node[keys[key]]
        for position, (key, value) in enumerate(new.items()):
            if key in old:
                node[keys[key]] = _changed(node[keys[key]], old[key], value, flow)
            else:
                node.insert(position, _fresh(key, True), _fresh(value, flow))
        return node
    if isinstance(node, CommentedSeq) and isinstance(new, list):
        flow = flow or bool(node.fa.flow_style())
        items = [
            _fresh(value, flow) if n is None else _changed(node[n], old[n], value, flow)
            for value, n in zip(new, _origins(old, new), strict=True)
        ]
        node.clear()
        node.extend(items)
        return node
    return _fresh(new, flow)


def _fresh(value: Any, flow: bool) -> Any:
    """Text is quoted unless every reader of YAML takes it for text."""
    node: CommentedMap | CommentedSeq
    if isinstance(value, dict):
        node = CommentedMap((_fresh(k, True), _fresh(v, flow)) for k, v in value.items())
    elif isinstance(value, list):
        flow = flow or not any(isinstance(item, dict) for item in value)
        node = CommentedSeq(_fresh(item, flow) for item in value)
    elif not isinstance(value, str) or (_BARE.fullmatch(value) and value.lower() not in _NOT_TEXT):
        return value
    else:
        is_tidy = value == value.strip() and all(map(str.isprintable, value.split("\n")))
        as_lines = "\n" in value and is_tidy and not flow
        return LiteralScalarString(value) if as_lines else DoubleQuotedScalarString(value)
    if flow:
        node.fa.set_flow_style()
    return node
