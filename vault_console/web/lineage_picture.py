"""Lays out column lineage from left to right: a box for each table, a curve for each edge."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import mean
from typing import NamedTuple

from vault_engine.app.lineage import NearbyLineage

ROW, HEAD, GAP, WIDTH, STRIDE = 22, 28, 14, 210, 330
MOST_BOXES = 8
"""In one layer."""
MOST_ROWS = 80

Column = tuple[str, str]
UNKNOWN: Column = ("", "not known")


class Box(NamedTuple):
    table: str
    x: int
    y: int
    height: int
    rows: list[tuple[str, int]]
    """Each column with the height of its middle."""


class Curve(NamedTuple):
    path: str
    title: str
    certain: bool


class Picture(NamedTuple):
    width: int
    height: int
    boxes: list[Box]
    curves: list[Curve]
    left_out: int
    """Edges for which there was no room."""
    box_width: int = WIDTH
    head: int = HEAD


def picture(table: str, traced: NearbyLineage) -> Picture:
    """A table that is both upstream and downstream has a box on each side."""
    sides = {
        -1: [(edge.source or UNKNOWN, edge.target, edge.job) for edge in traced.upstream],
        1: [(edge.source or UNKNOWN, edge.target, edge.job) for edge in traced.downstream],
    }
    layers: dict[int, dict[str, dict[str, list[Column]]]] = defaultdict(dict)
    layers[0][table] = {name: [] for name in traced.chosen}
    depths = {}
    for side, edges in sides.items():
        outward = [(b, a) if side < 0 else (a, b) for a, b, _ in edges]
        depths[side] = depth = _depths(table, [(near[0], far[0]) for near, far in outward])
        for near, far in outward:
            if far[0] in depth and (far[0] != table or len(traced.chosen) == 1):
                box = layers[side * depth[far[0]]].setdefault(far[0], {})
                box.setdefault(far[1], []).append(near)
    boxes = _stacked(layers)
    places = {(layer, box.table, name): (box.x, y) for layer, box in boxes for name, y in box.rows}
    own = boxes[0][1]
    places[0, *UNKNOWN] = own.x, own.y + HEAD // 2
    curves, left_out = [], 0
    for side, edges in sides.items():
        for source, target, job in edges:
            start, end = (
                places.get((side * depths[side].get(each[0], 0), *each))
                for each in (source, target)
            )
            if not (start and end):
                left_out += 1
            elif start[0] < end[0]:
                title = f"{job}: {'.'.join(filter(None, source))} to {'.'.join(target)}"
                curves.append(Curve(_curve(start, end), title, source != UNKNOWN))
    drawn = [box for _, box in boxes]
    width, height = max(b.x for b in drawn) + WIDTH + 1, max(b.y + b.height for b in drawn) + 1
    return Picture(width, height, drawn, curves, left_out)


def _depths(table: str, steps: Iterable[tuple[str, str]]) -> dict[str, int]:
    """The longest way to each table, so that curves run one way. A loop is not followed."""
    onward: dict[str, dict[str, None]] = defaultdict(dict)
    for near, far in steps:
        onward[near][far] = None
    # Nothing says where an unknown edge downstream begins, so it is drawn from this table.
    onward[table] |= onward.pop(UNKNOWN[0], {})
    order, seen, stack = [], {table}, [(table, iter(onward[table]))]
    while stack:
        if (new := next((name for name in stack[-1][1] if name not in seen), None)) is None:
            order.append(stack.pop()[0])
        else:
            seen.add(new)
            stack.append((new, iter(onward[new])))
    rank, depth = {name: -n for n, name in enumerate(order)}, dict.fromkeys(order, 0)
    for near in reversed(order):
        for far in (name for name in onward[near] if rank[name] > rank[near]):
            depth[far] = max(depth[far], depth[near] + 1)
    return depth


def _stacked(layers: dict[int, dict[str, dict[str, list[Column]]]]) -> list[tuple[int, Box]]:
    """Outward from the middle, each layer in the order of the columns that it is joined to."""
    heights: dict[Column, int] = {}

    def pull(joined: Iterable[Column]) -> float:
        return mean([heights[each] for each in joined if each in heights] or [0])

    found, bottoms = [], {}
    for layer in sorted(layers, key=abs):
        tables, y = layers[layer], 1
        names = sorted(tables, key=lambda t: pull(c for each in tables[t].values() for c in each))
        for table in names[:MOST_BOXES]:
            columns = sorted(tables[table], key=lambda name: pull(tables[table][name]))[:MOST_ROWS]
            rows = [(name, y + HEAD + n * ROW + ROW // 2) for n, name in enumerate(columns)]
            heights |= {(table, name): middle for name, middle in rows}
            x, height = (layer - min(layers)) * STRIDE + 1, HEAD + len(rows) * ROW + 4
            found.append((layer, Box(table, x, y, height, rows)))
            y += height + GAP
        bottoms[layer] = y
    tallest = max(bottoms.values())
    return [(layer, _lowered(box, (tallest - bottoms[layer]) // 2)) for layer, box in found]


def _lowered(box: Box, by: int) -> Box:
    return box._replace(y=box.y + by, rows=[(name, y + by) for name, y in box.rows])


def _curve(start: tuple[int, int], end: tuple[int, int]) -> str:
    (left, from_y), (right, to_y), bend = start, end, (STRIDE - WIDTH) // 2
    left += WIDTH
    return f"M{left} {from_y}C{left + bend} {from_y} {right - bend} {to_y} {right} {to_y}"
