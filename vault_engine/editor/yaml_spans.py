"""Where the values and the comments of a YAML text are."""

import re
from dataclasses import dataclass, field

import yaml

from vault_engine.catalog.yaml_files import yaml_events

_COMMENT = re.compile(r"(?:^[ \t]*|[ \t]+)#.*", re.MULTILINE)


@dataclass
class TextSpan:
    """A value, with its anchor."""

    start: int
    end: int
    is_flow: bool = False
    parts: list["TextSpan"] = field(default_factory=list)
    """A list's items, or a mapping's keys and values by turns."""


def root_span(text: str) -> TextSpan:
    path = [TextSpan(0, len(text))]
    for event in yaml_events(text):
        assert event.start_mark and event.end_mark
        if isinstance(event, yaml.CollectionEndEvent):
            path.pop().end = event.end_mark.index
        elif isinstance(event, yaml.NodeEvent):
            path[-1].parts.append(span := TextSpan(event.start_mark.index, event.end_mark.index))
            if isinstance(event, yaml.CollectionStartEvent):
                span.is_flow = bool(event.flow_style)
                path.append(span)
    return path[0].parts[0] if path[0].parts else path[0]


def comments(text: str) -> list[re.Match[str]]:
    """Each with the spaces before it. A # inside a scalar begins none."""
    masked = list(text)
    for event in yaml_events(text):
        if isinstance(event, yaml.ScalarEvent) and event.start_mark and event.end_mark:
            start, end = event.start_mark.index, event.end_mark.index
            if event.style in ("|", ">"):
                start = text.index("\n", start)
            masked[start:end] = text[start:end].replace("#", "_")
    starts = (found.start() for found in _COMMENT.finditer("".join(masked)))
    return [found for start in starts if (found := _COMMENT.match(text, start))]


def without_comments(text: str) -> str:
    for found in reversed(comments(text)):
        text = text[: found.start()] + text[found.end() :]
    return text
