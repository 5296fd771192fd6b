"""What the edit of one batch changes in the others.

Neither half of such a change is valid by itself, so it could not be made in two edits.
"""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

from vault_engine.catalog.batches import DEFAULT_BATCH
from vault_engine.catalog.fields import composed
from vault_engine.editor.batch_form import listed, mapping


def with_neighbours(
    data: dict[str, Any], name: str, homes: Mapping[str, str], stages: Mapping[str, str]
) -> dict[str, Any]:
    """`homes` has each group's batch before the edit, and `stages` the new names by old."""
    data = deepcopy(data)
    batches = data["batches"]
    claimed = _groups(batches[name])
    others = {other: mapping(batch) for other, batch in batches.items() if other != name}
    for part in (part for batch in others.values() for part in _parts(batch)):
        kept = [g for g in listed(part.get("groups")) if composed(str(g)) not in claimed]
        if kept != listed(part.get("groups")):
            part["groups"] = kept
    _keep_unlisted_groups(batches, name, homes)
    after = {f"{name}.{old}": f"{name}.{new}" for old, new in stages.items()}
    for part in (part for batch in batches.values() for part in _parts(mapping(batch))):
        if any(str(each) in after for each in listed(part.get("after"))):
            part["after"] = [after.get(str(each), each) for each in listed(part["after"])]
    for pair in batches[name].get("pairs", ()) if stages else ():
        pair[:] = (stages.get(str(each), each) for each in pair)
    return data


def _keep_unlisted_groups(batches: dict[str, Any], name: str, homes: Mapping[str, str]) -> None:
    """A lone batch takes every group without listing it, but only while it is alone."""
    named = set().union(*(_groups(mapping(batch)) for batch in batches.values()))
    takes_all = len(batches) == 1 and not named
    for group, home in sorted(homes.items()):
        if group in named or home == name or takes_all:
            continue
        if home == DEFAULT_BATCH:
            batches.setdefault(home, {})
        elif isinstance(batch := batches.get(home), dict) and not batch.get("stages"):
            batch["groups"] = [*listed(batch.get("groups")), group]


def _parts(batch: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield batch
    yield from map(mapping, listed(batch.get("stages")))


def _groups(batch: dict[str, Any]) -> set[str]:
    return {composed(str(group)) for part in _parts(batch) for group in listed(part.get("groups"))}
