"""What cannot go back exactly is refused by name, changes nothing, and has a way on."""

import io

import pytest

from tests.history.dying import (
    die_as_a_job_starts,
    die_in_statement,
    in_a_process,
    run_with_no_room,
)
from tests.history.shop import BALANCE, balances, by_date, day, deliver, shop, total


def test_a_change_by_hand_is_dropped_only_on_request_and_can_be_brought_back(project):
    balances(project)
    project.sql("INSERT INTO s.balance VALUES (2, 5)")
    deliver(project, 2, "1,20")
    for command in (["run", "--stale"], ["undo", "--date", day(2), "--yes"]):
        refusal = project.cli(*command, expect=2).err
        assert "s.balance has been changed outside" in refusal and "--discard-changes" in refusal
    assert (total(project), project.column("SELECT amount FROM raw.sales")) == ([111, 5], [100])
    project.cli("run", "--stale", "--discard-changes", expect=0)
    assert total(project) == [121]
    project.cli("undo", "--last", expect=0)
    assert total(project) == [111, 5]


def test_only_the_last_dates_are_kept_and_an_older_one_is_rebuilt(project):
    balances(project, history=2)
    kept = [(row["table"], row["business_date"], row["rows"]) for row in project.json("history")]
    assert kept == [("s.balance", day(2), 1), ("s.balance", day(3), 1)]
    assert day(3) in project.cli("history", "s.balance", expect=0).out
    assert "s.balance" in project.cli("history", "s.balanse", expect=2).err
    assert project.column("SELECT count(*) FROM qvault.checkpoints") == [2]
    deliver(project, 1, "1,2")
    refusal = project.cli("run", "--stale", expect=2).err
    assert "s.balance has no checkpoint" in refusal and "last 2 dates" in refusal
    assert total(project) == [111]
    project.cli("run", "--stale", "--rebuild", expect=0)
    assert total(project) == [112]


def test_a_table_that_is_too_large_is_mentioned_once(project):
    said = balances(project, history_max_rows=0).out
    assert said.count("gets no checkpoint") == 1
    assert "history_max_rows" in project.cli("undo", "--date", day(3), "--yes", expect=2).err
    assert total(project) == [111]


def test_inexact_dates_stay_warning_until_they_are_rebuilt(project):
    shop(project, "CREATE TABLE s.balance (id INT PRIMARY KEY, total INT)")
    project.job("s/balance", "INSERT OR REPLACE INTO s.balance FROM raw.sales", history=0)
    project.cli("run", expect=0)
    deliver(project, 2, "2,20")
    assert "--inexact" in project.cli("run", "--stale", expect=2).err
    project.cli("run", "--stale", "--inexact", expect=0)
    assert (project.dates()[day(2)], total(project)) == ("WARNING", [100, 20])
    project.cli("run", "--rebuild", expect=0)
    assert (set(project.dates().values()), total(project)) == ({"SUCCESS"}, [100, 20])


def test_undo_shows_what_it_will_touch_and_asks(project, monkeypatch):
    balances(project)
    undo = ["undo", "s.balance", "--date", day(3)]
    assert "no replay or undo" in project.cli("undo", "--last", expect=2).err
    assert "tables that go back: s.balance" in project.cli(*undo, "--dry-run", expect=0).out
    cell = {"job": "s/balance", "business_date": day(3), "context": {}}
    assert project.json(*undo, "--dry-run") == {"undone": [cell], "tables": ["s.balance"]}
    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))
    assert "--yes" in project.cli(*undo, expect=2).err
    assert total(project) == [111]
    assert project.json(*undo, "--yes")["undone"] == [cell]
    assert project.run(attended=False).attempts == []
    assert (total(project), project.jobs(day(3))["s/balance"]) == ([11], "WAITING")
    project.cli("run", expect=0)
    assert total(project) == [111]


def test_a_full_disk_at_a_checkpoint_fails_the_job_before_it_writes(project):
    balances(project, days=1)
    project.sql("CREATE TABLE s.big AS SELECT md5(i::TEXT) AS word FROM range(200000) AS r (i)")
    project.job("s/big", "DELETE FROM s.big WHERE word > '8'")
    project.daily(2)
    deliver(project, 2, "1,10")
    size = (project.root / "warehouse.duckdb").stat().st_size
    in_a_process(run_with_no_room, project.root, size)
    said = (project.root / "said").read_text()
    assert "A checkpoint of s.big could not be kept" in said and "free some space" in said
    assert project.column("SELECT count(*) FROM s.big") == [200000]
    project.cli("run", expect=0)
    assert project.column("SELECT max(word) < '8' FROM s.big") == [True]
    assert total(project) == [11]


def test_a_job_that_writes_through_a_view_is_not_taken_back_in_silence(on_postgres):
    site = on_postgres
    shop(site, "CREATE TABLE s.b (id INT, total INT); CREATE TABLE s.d (d DATE)", days=2)
    views = "CREATE VIEW s.balance AS TABLE s.b; CREATE VIEW s.daily AS TABLE s.d"
    site.write("setup/2.sql", views)
    site.job("s/balance", BALANCE)
    site.job("s/daily", by_date("s.daily", "SELECT {{ business_date }}"))
    assert site.cli("run", expect=0).out.count("s.balance gets no checkpoint") == 1
    for table in ("s.balance", "s.daily"):
        refusal = site.cli("undo", table, "--date", day(2), "--yes", expect=2).err
        assert table in refusal and "not a plain table" in refusal
    site.cli("run", "s/daily", "--rerun", "--date", day(1), expect=0)
    assert (total(site), site.column("SELECT count(*) FROM s.d")) == ([11], [2])


@pytest.mark.parametrize(
    ("clear", "settings"),
    [("", {"target": "far.t"}), ("DELETE FROM far.t WHERE d = {{ business_date }};", {})],
)
def test_a_table_in_an_attached_database_is_not_taken_back_in_silence(project, clear, settings):
    project.daily(2)
    project.job(
        "far",
        f"""ATTACH '{project.root}/far.duckdb' AS far; CREATE TABLE IF NOT EXISTS far.t (d DATE);
        {clear} INSERT INTO far.t SELECT {{{{ business_date }}}}""",
        **settings,
    )
    project.cli("run", expect=0)
    assert "not a plain table" in project.cli("undo", "--date", day(2), "--yes", expect=2).err
    project.cli("run", "--rerun", expect=0 if clear else 2)
    assert project.column(f"ATTACH '{project.root}/far.duckdb'; SELECT count(*) FROM far.t") == [2]


def test_a_target_that_is_only_a_name_stands_in_no_reruns_way(project):
    project.daily(2)
    project.job("export", f"COPY (SELECT 1) TO '{project.root}/out.csv'", target="files.out")
    assert "checkpoint" not in project.cli("run", expect=0).out.replace(str(project.root), "")
    project.cli("run", "--rerun", "--date", day(1), expect=0)


def test_a_change_by_hand_to_a_table_that_a_killed_run_left_in_the_past_is_kept(project):
    balances(project)
    project.write("setup/2.sql", "CREATE TABLE s.daily (d DATE, total INT)")
    project.job("s/daily", by_date("s.daily", "SELECT {{ business_date }}, total FROM s.balance"))
    assert in_a_process(die_as_a_job_starts, project.root, "s/daily", day(1))
    assert total(project) == [1]
    project.sql("INSERT INTO s.balance VALUES (2, 5)")
    for _ in range(2):
        assert "s.balance was changed outside" in project.cli("run", expect=1).out
    assert total(project) == [1, 5]
    project.cli("run", "--discard-changes", expect=0)
    assert total(project) == [111]
    assert project.column("SELECT total FROM s.daily ORDER BY d")[0] == 1


@pytest.mark.parametrize(
    ("killed_in", "change"),
    [
        ("INSERT", "UPDATE s.balance SET total = 7 WHERE id = 1"),
        ("UPDATE", "INSERT INTO s.balance VALUES (9, 7)"),
        ("UPDATE", ""),
    ],
)
def test_a_change_by_hand_after_a_job_was_killed_is_noticed(project, killed_in, change):
    balances(project, days=1)
    project.daily(2)
    deliver(project, 2, "2,10")
    assert in_a_process(die_in_statement, project.root, killed_in)
    undo = ["undo", "s.balance", "--date", day(2), "--yes"]
    if not change:
        project.cli(*undo, expect=0)
        assert total(project) == [1]
        return
    project.sql(change)
    assert "s.balance has been changed outside" in project.cli(*undo, expect=2).err
    project.cli("run", expect=0)
    assert "s.balance has been changed outside" in project.cli(*undo, expect=2).err
    assert {7, 10} <= set(total(project))
