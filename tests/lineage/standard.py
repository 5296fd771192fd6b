"""Holds events, as JSON, to OpenLineage's standard.

No Python package ships the standard's JSON schemas. The official client's classes are generated
from them, but hardly check what they are given, so events are compared with those classes' fields
and types. To use the schemas as well, set OPENLINEAGE_SPEC to a folder that has them.
"""

import json
import os
from datetime import datetime
from enum import Enum
from functools import cache
from pathlib import Path
from types import UnionType
from typing import get_args, get_origin, get_type_hints
from uuid import UUID

import attr
from jsonschema import Draft202012Validator
from openlineage.client import event_v2, facet_v2
from referencing import Registry, Resource


def assert_standard(event):
    _assert_fits(event, event_v2.RunEvent)
    assert event["producer"]
    assert event["schemaURL"] == event_v2.RunEvent._get_schema()
    assert datetime.fromisoformat(event["eventTime"]).tzinfo
    assert str(UUID(event["run"]["runId"])) == event["run"]["runId"]
    if folder := os.environ.get("OPENLINEAGE_SPEC"):
        _validate(event, Path(folder))


def _assert_fits(value, kind):
    if get_origin(kind) is UnionType:
        kind, _ = get_args(kind)  # The other is None, for which JSON leaves the field out.
    if get_origin(kind) in (list, dict):
        assert type(value) is get_origin(kind)
        for item in value.values() if isinstance(value, dict) else value:
            _assert_fits(item, get_args(kind)[-1])
    elif attr.has(kind):
        _assert_has_fields(value, kind)
    elif issubclass(kind, Enum):
        assert value in {member.value for member in kind}
    else:
        assert type(value) is kind, f"{value!r} is no {kind.__name__}"


def _assert_has_fields(value, kind):
    if issubclass(kind, facet_v2.BaseFacet):
        assert value["_producer"]
        (kind,) = (k for k in kind.__subclasses__() if k._get_schema() == value["_schemaURL"])
    types = _field_types(kind)
    required = {field.name for field in attr.fields(kind) if field.default is attr.NOTHING}
    assert required <= value.keys() <= types.keys(), f"{value} is no {kind.__name__}"
    for name, item in value.items():
        _assert_fits(item, types[name])


_field_types = cache(get_type_hints)


def _validate(event, folder):
    core = json.loads((folder / "OpenLineage.json").read_text())
    options = {
        "registry": Registry(retrieve=lambda version: Resource.from_contents(core)),
        "format_checker": Draft202012Validator.FORMAT_CHECKER,
    }
    Draft202012Validator(core, **options).validate(event)
    for holder in [event["run"], event["job"], *event["inputs"], *event["outputs"]]:
        facets = {}
        for kind in ("facets", "inputFacets", "outputFacets"):
            facets |= holder.get(kind, {})
        for name, facet in facets.items():
            for file in folder.rglob(facet["_schemaURL"].partition("#")[0].rpartition("/")[2]):
                schema = json.loads(file.read_text())
                assert name in schema["properties"]
                Draft202012Validator(schema, **options).validate({name: facet})
