"""A short, seeded pass through every kind of fault. `make soak` runs a long one."""

import pytest

from tests.faults.harness import TASKS, Trial


def endure(trial):
    for fault in trial.faults:
        # How much work the earlier faults leave depends on the machine's speed.
        while not trial.inject(fault):
            assert len(trial.days) < 200, f"the runs keep ending before `{fault}` strikes"
            trial.add_days(10)
    trial.finish()
    trial.check()


def test_in_the_worker_a_replay_an_undo_and_a_sandbox(project):
    trial = Trial(project, seed=4, days=4)
    for task in TASKS[1:]:
        assert any(trial.inject("after", task) for _ in range(10)), task
        trial.finish()
    trial.check()


def test_on_duckdb(project):
    endure(Trial(project, seed=1, days=10))


@pytest.mark.parametrize("seed", [2, 3], ids=["postgres ledger", "sqlite ledger"])
def test_on_postgres(project, postgres, seed):
    endure(Trial(project, seed, days=10, url=postgres.new_database()))


def test_the_harness_catches_a_statement_that_commits_without_its_log_row(project):
    trial = Trial(project, seed=1, days=12, split_commit=True)
    for _ in range(8):
        trial.inject("after")
    trial.finish()
    with pytest.raises(AssertionError, match="lost or doubled rows"):
        trial.check_rows()
