"""A quick slice of the random stories. `python -m tests.history.stories` tells any number."""

import pytest

from tests.history.stories import tell


@pytest.mark.parametrize("seed", [1, 9, 10, 21653])
def test_a_story_on_duckdb_ends_as_a_plain_loop_would(seed, tmp_path):
    assert tell(seed, tmp_path)["comparisons"] >= 3


@pytest.mark.parametrize("seed", [9, 16])
def test_so_does_one_with_files_commands_order_and_renames(seed, tmp_path):
    assert tell(seed, tmp_path, joins=True, kills=0)["comparisons"] >= 3


@pytest.mark.parametrize("seed", [4, 7])
def test_a_story_on_postgres_ends_as_a_plain_loop_would(seed, tmp_path, postgres):
    assert tell(seed, tmp_path, postgres)["comparisons"] >= 3
