"""Prints the table at the top of docs/performance.md: python benchmarks/headline.py [ROUNDS]

The tools take turns, every run must leave the same rows, and each ratio is of two medians.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import history
import peers
import worker
from workloads import Workload, catchup, wide

USUAL = ["floor", "qvault", "qvault-dagster", "sqlmesh", "dbt", "dagster-held"]
ONLY_ONCE_SECONDS = 100
"""A tool that takes longer is too far behind to be worth another round."""


def seconds(work: Workload, tools: list[str], rounds: int) -> dict[str, float]:
    times: dict[str, list[float]] = {tool: [] for tool in tools}
    checksums = set()
    for tool in tools * rounds:
        if max(times[tool], default=0) > ONLY_ONCE_SECONDS:
            continue
        used, checksum = peers.measure(work, tool, timeout=1200)
        times[tool].append(used.wall_s)
        checksums.add(checksum)
        if len(checksums) > 1:
            raise SystemExit(f"{tool} left other rows than {tools[0]}.")
    medians = {tool: median(each) for tool, each in times.items()}
    print(work.name, {tool: round(each, 2) for tool, each in medians.items()}, file=sys.stderr)
    return medians


def rows(rounds: int) -> Iterator[tuple[str, str]]:
    for name, work, more in (
        ("200 tables", wide(), ["qvault-duckdb2", "sqlbuild"]),
        ("20 tables by 30 dates", catchup(), []),
    ):
        took = seconds(work, USUAL + more, rounds)
        pairs = {
            "`qvault run` against the faster of SQLMesh and dbt": (
                "qvault",
                min("sqlmesh", "dbt", key=took.__getitem__),
            ),
            "`run --dagster` against plain Dagster": ("qvault-dagster", "dagster-held"),
        }
        if more:
            pairs["`qvault run` against SQLBuild"] = ("qvault-duckdb2", "sqlbuild")
        for measure, (ours, theirs) in pairs.items():
            yield f"{measure}, {name}", f"{took[theirs] / took[ours]:.1f} times as fast"
    with tempfile.TemporaryDirectory() as folder:
        history.write_project(Path(folder), 2000)
        (idle,) = history.command_seconds([Path(folder)], "run")
        yield "a run with nothing to do, 2,000 jobs", f"{idle:.2f} s"
    yield from worker.measure([200, 2000], signals=100, events=10_000)


if __name__ == "__main__":
    print("| measure | result |\n| --- | --- |")
    for row in rows(int(sys.argv[1]) if sys.argv[1:] else 3):
        print("| {} | {} |".format(*row), flush=True)
