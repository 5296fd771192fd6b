"""The long fault run: python -m tests.faults.soak [--faults 10000] [--seed 0]"""

import argparse
import shutil
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import tests.conftest  # noqa: F401  It switches telemetry off.
from tests.faults.harness import TASKS, Trial
from tests.projects import Project
from tests.servers import postgres_server

SLOW = ("freeze", "cancel", "full_disk")
TASK_WEIGHTS = (3, 3, 2, 1, 1)
FAULTS_PER_TRIAL = 125


@contextmanager
def _kept_if_it_fails():
    folder = tempfile.mkdtemp(prefix="qvault-soak-")
    print(f"in {folder}", flush=True)
    yield folder
    shutil.rmtree(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    totals, began = {"duckdb": Counter(), "postgres": Counter()}, time.monotonic()
    tasks = Counter()
    with postgres_server() as server:
        for seed in count(arguments.seed):
            name = min(totals, key=lambda name: totals[name].total())
            with _kept_if_it_fails() as folder:
                url = server.new_database() if name == "postgres" else None
                trial = Trial(Project(Path(folder)), seed, days=30, url=url)
                weights = [1 if fault in SLOW else 3 for fault in trial.faults]
                while trial.struck.total() < FAULTS_PER_TRIAL:
                    (task,) = trial.rng.choices(TASKS, TASK_WEIGHTS)
                    hit = trial.inject(*trial.rng.choices(trial.faults, weights), task)
                    if task == "run" and not hit:
                        break
                trial.finish()
                trial.check()
            totals[name] += trial.struck
            tasks += trial.tasks
            struck = sum(each.total() for each in totals.values())
            print(f"seed {seed}, {name}: all records agree; {struck} faults so far", flush=True)
            for name, counts in (*totals.items(), ("during", tasks)):
                print(" ", name, ", ".join(f"{each} {n}" for each, n in sorted(counts.items())))
            if struck >= arguments.faults:
                break
    print(f"{struck} faults in {time.monotonic() - began:.0f} s, and nothing lost or doubled.")


if __name__ == "__main__":
    main()
