from contextlib import closing

import pytest

from tests.demo.figures import assert_daily_figures, end_on
from tests.job_tables.rows import TABLE, in_table, insert, jobs, problems, rebuild, row, statuses
from tests.projects import Project, ran, wait_until
from vault_engine.app.definitions import definitions_stamp, load_catalog, refresh_if_due
from vault_engine.catalog.project import read_project
from vault_engine.warehouse.opening import open_warehouse

CREATE = (
    f"CREATE TABLE {TABLE} (job_group VARCHAR, destination VARCHAR, run_order DECIMAL(9, 3), "
    "query_text VARCHAR, job_status VARCHAR);"
)


def held(project):
    """The warehouse, as another run holds it."""
    return closing(open_warehouse(read_project(project.root), print))


def test_the_demo_runs_from_a_table_and_is_mended_with_an_update(demo):
    end_on(demo, "2013-01-02")
    demo.cli("export", "--table", TABLE, expect=0)
    for file in (demo.root / "jobs").rglob("*.sql"):
        file.unlink()
    with (demo.root / "vault.yaml").open("a") as file:
        file.write(f"\nvault: {{table: {TABLE}}}\n")
    edit = f"UPDATE {TABLE} SET Query_Text = replace(Query_Text, '{{}}', '{{}}')"
    demo.sql(edit.format("f.dep_time IS NULL", "f.no_such_column"))

    assert "no_such_column" in demo.cli("run", expect=1).text
    assert statuses(demo) == {
        "dim.plane": "Not Started",
        "fact.flights": "Failed",
        "mart.carrier_daily": "Not Started",
        "mart.airport_hourly": "Not Started",
    }

    demo.sql(edit.format("f.no_such_column", "f.dep_time IS NULL"))
    assert "starts from the top, because its SQL has changed" in demo.cli("run", expect=0).text
    assert set(statuses(demo).values()) == {"Success"}
    assert_daily_figures(demo.sql, days=2)


def test_each_run_of_one_open_vault_sees_edits_switches_and_new_destinations(project):
    doubling = row("s.a", 2, "UPDATE s.a SET n = n * 2", Action_Tag="double", Query_Mode="Update")
    in_table(project, doubling, rebuild("s.a"))
    with project.vault() as vault:
        vault.run()
        assert project.column("FROM s.a") == [2]
        assert [(r["tag"], r["mode"]) for r in project.log()][-1] == ("double", "Update")
        project.sql(f"UPDATE {TABLE} SET Execution_Switch = 'no' WHERE Run_Order = 2")
        insert(project, rebuild("s.b", "SELECT n + 10 AS n FROM s.a"))
        assert ran(vault.run()) == ["g/s.a", "g/s.b"]
    assert project.column("FROM s.b") == [11]
    assert statuses(project) == {"s.a": "Success", "s.b": "Success"}


def test_a_job_sees_itself_in_progress_and_workers_do_not_conflict(project):
    own = f"SELECT Job_Status FROM {TABLE} WHERE Destination = 's.t{{}}'"
    in_table(project, *(rebuild(f"s.t{n}", own.format(n), group="o'brien") for n in range(12)))
    assert len(ran(project.run(workers=6))) == 12
    every = " UNION ALL ".join(f"FROM s.t{n}" for n in range(12))
    assert project.column(every) == ["In Progress"] * 12
    assert set(statuses(project).values()) == {"Success"}


def test_an_outside_trigger_names_a_group_and_a_run_plan(project):
    in_table(project, rebuild("s.a"))
    project.cli("validate", expect=0)
    insert(
        project,
        rebuild("s.b", group="new"),
        rebuild("s.c", group="new", Run_Plan="Out of Sequence"),
    )
    project.cli("run", "--group", "new", "--run-plan", "Out of Sequence", expect=0)
    assert statuses(project) == {"s.a": "Not Started", "s.b": "Not Started", "s.c": "Success"}
    project.cli("run", "--group", "new", "--run-plan", "Normal", expect=0)
    assert statuses(project) == {"s.a": "Not Started", "s.b": "Success", "s.c": "Success"}


def test_a_broken_snapshot_does_not_block_a_mended_table(project):
    in_table(project, rebuild("s.a"), rebuild("s.a", "SELECT 2 AS n"))
    assert "Duplicate Run_Order 1 in a row of g/s.a" in project.cli("run", expect=2).err
    project.sql(f"UPDATE {TABLE} SET Run_Order = 2 WHERE Query_Text LIKE '%2%'")
    project.cli("run", "s.a", expect=0)
    assert project.column("FROM s.a") == [2]


def test_setup_files_may_create_and_fill_the_table(project):
    fill = f"INSERT INTO {TABLE} VALUES ('g', 's.a', 1, 'CREATE TABLE s.a AS SELECT 7', NULL);"
    project.write("setup/1.sql", CREATE + fill)
    project.configure(vault={"table": TABLE}, batches={"nightly": {"groups": ["g"]}})
    assert "setup/" in project.cli("validate").text
    assert not (project.root / "warehouse.duckdb").exists()
    project.cli("run", "--group", "g", expect=0)
    assert project.column("FROM s.a") == [7]
    assert statuses(project) == {"s.a": "Success"}

    project.sql(f"DROP TABLE {TABLE}")
    assert f"The table {TABLE} does not exist" in project.cli("run", expect=2).err


def test_a_setup_file_that_fails_is_reported_and_resumed(project):
    project.configure(vault={"table": TABLE})
    project.write("setup/1.sql", CREATE + "SELECT nothing;")
    assert "setup/1.sql failed" in project.cli("run", expect=1).text
    project.write("setup/1.sql", CREATE + "SELECT 1;")
    project.cli("run", expect=0)


def test_reading_creates_no_warehouse_and_names_the_fix(project):
    project.configure(vault={"table": TABLE})
    for command in ("validate", "plan", "status"):
        assert f"--job-table {TABLE}" in project.cli(command, expect=2).err
    refresh_if_due(read_project(project.root))
    assert not list(project.root.glob("*.duckdb*"))


def test_definitions_load_from_the_snapshot_while_the_warehouse_is_held(project):
    in_table(project, rebuild("s.a"))
    project.cli("validate", expect=0)
    insert(project, rebuild("s.b"))
    with held(project):
        outcome = project.cli("validate", expect=0)
        assert "1 job" in outcome.out and f"Using the snapshot of {TABLE}" in outcome.err
        (project.root / ".qvault/vault_snapshot.json").write_text("{")
        assert "has not been read yet" in project.cli("status", expect=2).err
    assert set(jobs(project)) == {"g/s.a", "g/s.b"}


def test_the_sensors_refresh_is_throttled_and_ignores_job_status(project):
    in_table(project, rebuild("s.a"))
    settings = read_project(project.root)
    refresh_if_due(settings, now=1000)
    stamp = definitions_stamp(settings)
    project.run()
    refresh_if_due(settings, now=1040)
    insert(project, rebuild("s.b"))
    refresh_if_due(settings, now=1050)
    with held(project):
        refresh_if_due(settings, now=1080)
    assert definitions_stamp(settings) == stamp
    refresh_if_due(settings, now=1120)
    assert definitions_stamp(settings) != stamp
    assert set(load_catalog(settings).jobs) == {"g/s.a", "g/s.b"}


def test_a_status_that_cannot_be_written_fails_no_job(project):
    project.configure(vault={"table": TABLE})
    project.sql(
        f"CREATE SCHEMA etl; CREATE VIEW {TABLE} AS SELECT 'g' job_group, 's.a' destination, "
        "1 run_order, 'CREATE TABLE s.a AS SELECT 1' query_text, 'Not Started' job_status"
    )
    assert "Job_Status in the job table is not up to date" in project.cli("run", expect=0).text
    assert project.jobs() == {"g/s.a": "SUCCESS"}


def test_a_killed_run_leaves_nothing_in_progress_after_the_next(project):
    slow = "SELECT sum(hash(i)) FROM range(100000000000) AS r(i)"
    mark = row("s.a", 1, "COPY (SELECT 1) TO 'started.csv'")
    in_table(project, mark, rebuild("s.a", slow, 2), rebuild("s.b", group="other"))
    with project.start("run", "--group", "g") as process:
        try:
            wait_until((project.root / "started.csv").exists)
        finally:
            process.kill()
    assert statuses(project)["s.a"] == "In Progress"
    project.cli("run", "--group", "other")
    assert statuses(project) == {"s.a": "Failed", "s.b": "Success"}


def test_init_creates_a_starter_with_its_table(project, tmp_path):
    project.cli("init", tmp_path / "new", "--vault-table", 'etl."My Vault"', expect=0)
    new = Project(tmp_path / "new")
    new.sql(
        'INSERT INTO etl."My Vault" (Job_Group, Destination, Run_Order, Query_Text) '
        "VALUES ('g', 'mart.n', 1, 'CREATE TABLE mart.n AS SELECT count(*) FROM raw.orders')"
    )
    new.cli("run", expect=0)
    assert new.column("FROM mart.n") == [3]
    assert "is unchanged" in new.cli("init", ".", expect=0).out


@pytest.mark.parametrize(
    ("vault", "message"),
    [
        ({"table": "a b c"}, "is not a table name"),
        ({"table": TABLE, "file": "vault.csv"}, "Both `table` and `file`"),
        ({"file": "gone.csv"}, "cannot be read"),
    ],
)
def test_faulty_settings_are_named(project, vault, message):
    project.configure(vault=vault)
    assert message in problems(project)[0][2]
    assert message in project.cli("run", expect=2).err


def test_the_first_rows_of_a_new_table_are_seen_by_any_command(project):
    in_table(project, rebuild("s.a"))
    assert [each["job"] for each in project.json("ready")] == ["g/s.a"]
