"""What history adds to a whole run: the same project by default, and with `history: 0`.

    python benchmarks/history_cost.py [--repeat N] [--beside OTHER/bin/python]

The two take turns, each from an empty warehouse with warm caches. Times are whole-process seconds.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import peers
import yaml
from workloads import Workload, catchup, wide

from vault_engine.app.templates import write_template


def flights(root: Path) -> None:
    write_template("flights", root)


def catch_up(root: Path) -> None:
    write_workload(root, catchup())


def tables(root: Path) -> None:
    write_workload(root, wide())


def write_workload(root: Path, work: Workload) -> None:
    files = peers.qvault(work).files | {"setup/tables.sql": ";\n".join(work.ddl())}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def without_history(root: Path) -> None:
    settings = yaml.safe_load((root / "vault.yaml").read_text())
    settings["defaults"] = settings.get("defaults", {}) | {"history": 0}
    (root / "vault.yaml").write_text(yaml.safe_dump(settings))


def seconds_of_a_run(python: str, root: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(root, Path(folder, "project"))
        before = time.perf_counter()
        qvault(python, copy, "run")
        return time.perf_counter() - before


def qvault(python: str, root: Path, command: str) -> None:
    subprocess.run(
        [python, "-m", "vault_console", command], cwd=root, check=True, capture_output=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--beside", metavar="PYTHON", help="also time another installation")
    options = parser.parse_args()
    pythons = {"default": sys.executable, "history: 0": sys.executable}
    pythons |= {"beside": options.beside} if options.beside else {}
    for write in (flights, catch_up, tables):
        with tempfile.TemporaryDirectory() as folder:
            roots = {name: Path(folder, str(number)) for number, name in enumerate(pythons)}
            for name, root in roots.items():
                write(root)
                if name == "history: 0":
                    without_history(root)
                qvault(pythons[name], root, "validate")
            turns = [
                [seconds_of_a_run(pythons[name], root) for name, root in roots.items()]
                for _ in range(options.repeat)
            ]
        for name, times in zip(roots, zip(*turns, strict=True), strict=True):
            spread = f"{min(times):.2f} to {max(times):.2f}"
            print(f"{write.__name__:9} {name:11} {statistics.median(times):.2f} ({spread})")


if __name__ == "__main__":
    main()
