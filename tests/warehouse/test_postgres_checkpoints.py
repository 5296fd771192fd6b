"""What only PostgreSQL's checkpoints have to cope with."""

import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from vault_engine.warehouse import control_tables
from vault_engine.warehouse.base import Purpose, WarehouseError
from vault_engine.warehouse.checkpoints import NO_TABLE, Restore
from vault_engine.warehouse.postgres import origins

FITTED = """
    CREATE TABLE s.audit (n int);
    CREATE FUNCTION s.note() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN INSERT INTO s.audit VALUES (1); RETURN NULL; END';
    CREATE TABLE s.kinds (kind text PRIMARY KEY); INSERT INTO s.kinds VALUES ('a');
    CREATE TABLE s.t (
        id int GENERATED ALWAYS AS IDENTITY (START 10) PRIMARY KEY, other serial,
        "N n" int NOT NULL DEFAULT 3 CHECK ("N n" > 0), kind text COLLATE "C" REFERENCES s.kinds,
        boss int REFERENCES s.t ON DELETE CASCADE, twice int GENERATED ALWAYS AS (id * 2) STORED,
        last varchar(5) DEFAULT 'x' UNIQUE
    ) WITH (fillfactor = 90);
    CREATE INDEX ON s.t (lower(kind)) WHERE id > 0; COMMENT ON INDEX s.t_lower_idx IS 'fast';
    COMMENT ON TABLE s.t IS 'it''s'; COMMENT ON COLUMN s.t.kind IS 'a\\b';
    COMMENT ON CONSTRAINT t_boss_fkey ON s.t IS 'up';
    GRANT SELECT, UPDATE (kind) ON s.t TO pg_monitor; GRANT USAGE ON s.t_other_seq TO PUBLIC;
    ALTER TABLE s.t ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON s.t FOR SELECT USING (id > 1);
    INSERT INTO s.t (kind, boss, last) VALUES ('a', 11, 'p'), (NULL, 10, 'q');
    CREATE TRIGGER noted AFTER INSERT OR DELETE ON s.t FOR EACH ROW EXECUTE FUNCTION s.note();
    CREATE RULE ruled AS ON DELETE TO s.t DO ALSO INSERT INTO s.audit VALUES (2)
"""
VIEWS = """
    CREATE VIEW s.v WITH (security_barrier) AS SELECT id, "N n" FROM s.t;
    CREATE MATERIALIZED VIEW s.m AS SELECT id FROM s.v; CREATE INDEX ON s.m (id);
    GRANT SELECT ON s.v TO PUBLIC; COMMENT ON VIEW s.v IS 'seen'; COMMENT ON COLUMN s.v.id IS 'key'
"""


@pytest.fixture
def site(on_postgres, postgres):
    """Signed in as the database's owner, who is no superuser."""
    database = postgres.made[-1]
    on_postgres.sql(f"CREATE ROLE {database} LOGIN; ALTER DATABASE {database} OWNER TO {database}")
    on_postgres.configure(warehouse={"type": "postgres", "url": postgres.url(database, database)})
    return on_postgres


@pytest.fixture
def dump(site, postgres):
    """The schema `s` with its rows, as pg_dump sees it, but for where the sequences stand."""

    def read():
        command = [postgres.programs / "pg_dump", "-n", "s", site.settings["warehouse"]["url"]]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return sorted(x for x in lines.splitlines() if "setval" not in x and "restrict" not in x)

    return read


def test_every_kind_of_value_under_any_settings(bench, dump):
    bench.sql(
        """CREATE TYPE s.mood AS ENUM ('a'); CREATE TYPE s.pair AS (t timestamptz, f float8);
        CREATE DOMAIN s.code AS char(3);
        CREATE TABLE s.t (j json, x xml, p point, n numeric, i interval, z timestamptz, b bytea,
            m money, a int[], e s.mood[], c s.pair, d s.code, r regclass, f float4, g int4range);
        INSERT INTO s.t DEFAULT VALUES;
        INSERT INTO s.t SELECT '{"a":  1}', 'x<a/>', '(1,2)', 1.50, '1 mon -2 days', now(), '\\x00',
            1.5, '[2:3]={1,NULL}', '{a}', ROW(now(), 0.1::float8 + 0.2)::s.pair, 'a', 's.t', 'NaN',
            '[1,)' FROM generate_series(1, 3)"""
    )
    before, digest = dump(), bench.store.digest("s.t")
    bench.sql(
        "SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'SQL, DMY'; SET extra_float_digits = -3"
    )
    bench.sql("SET search_path = s")
    assert bench.store.digest("s.t") == digest
    bench.round_trip("s.t", "UPDATE s.t SET n = 1.5 WHERE ctid = '(0,2)'")
    bench.round_trip(
        "s.t", "DROP TABLE s.t", "DROP TYPE s.mood", "CREATE TYPE s.mood AS ENUM ('a')"
    )
    assert dump() == before
    assert bench.sql("SHOW TimeZone") == [("Asia/Tokyo",)]


def test_the_table_keeps_what_is_fitted_to_it(bench, dump):
    bench.sql(FITTED, "ALTER DEFAULT PRIVILEGES GRANT DELETE ON TABLES TO PUBLIC")
    before = dump()
    bench.round_trip("s.t", "DROP TABLE s.t")
    assert dump() == before
    bench.sql(VIEWS, "REVOKE DELETE ON s.v FROM PUBLIC")
    before = dump()
    for changes in (
        ["UPDATE s.t SET last = NULL, boss = NULL"],
        ["ALTER TABLE s.t ADD more serial UNIQUE"],
        ["ALTER TABLE s.t DROP last"],
        ["ALTER TABLE s.t ALTER last TYPE text"],
        ['ALTER TABLE s.t RENAME "N n" TO n'],
        ["ALTER TABLE s.t DROP kind, DROP other"],
    ):
        bench.round_trip("s.t", *changes)
        assert dump() == before, changes
    assert bench.sql("INSERT INTO s.t DEFAULT VALUES RETURNING id, other") == [(12, 3)]
    assert bench.sql("SELECT * FROM s.audit") == [(1,)]


def test_views_on_columns_that_change(bench):
    bench.sql("CREATE TABLE s.t AS SELECT 1 AS n")
    bench.store.keep("s.t", "a")
    bench.sql("ALTER TABLE s.t ALTER n TYPE bigint, ADD m int", "CREATE VIEW s.v AS TABLE s.t")
    with pytest.raises(WarehouseError, match=r"The view s\.v does not fit"):
        bench.store.restore([Restore("s.t", "a")])
    bench.store.restore([Restore("s.t", "a", then=("ALTER TABLE s.t ADD m int",))])
    assert bench.sql("SELECT pg_typeof(n)::text, m FROM s.v") == [("integer", None)]


def test_foreign_keys_never_cascade(bench):
    store, tables = bench.store, ("s.parent", "s.child")
    valid = "SELECT convalidated FROM pg_constraint WHERE contype = 'f'"
    for table in tables:
        store.keep(table, "none")
    bench.sql(
        """CREATE TABLE s.parent (id int PRIMARY KEY, name text); INSERT INTO s.parent VALUES (1);
        CREATE TABLE s.child (id int REFERENCES s.parent ON DELETE CASCADE);
        INSERT INTO s.child VALUES (1)"""
    )
    digests = [store.keep(table, "a").digest for table in tables]
    bench.sql("UPDATE s.parent SET name = 'x'; INSERT INTO s.parent VALUES (2)")
    bench.sql("INSERT INTO s.child VALUES (2)")
    store.keep("s.parent", "b")
    for place, whole in (
        (Restore("s.parent", "a"), False),
        (Restore("s.parent", "b"), True),
        (Restore("s.parent", None, then=("DELETE FROM s.parent",)), False),
        (Restore("s.parent", "none"), False),
        (Restore("s.parent", "b"), True),
    ):
        store.restore([place])
        assert (bench.sql("SELECT count(*) FROM s.child"), bench.sql(valid)) == ([(2,)], [(whole,)])
    store.restore([Restore(table, "none") for table in tables])
    assert set(map(store.digest, tables)) == {NO_TABLE}
    store.restore([Restore(table, "a") for table in reversed(tables)])
    assert (list(map(store.digest, tables)), bench.sql(valid)) == (digests, [(True,)])


def test_partitions(bench, dump):
    bench.sql(
        """CREATE TABLE s.t (v int, d int, PRIMARY KEY (d, v)) PARTITION BY LIST (d);
        CREATE TABLE s.one PARTITION OF s.t FOR VALUES IN (1);
        CREATE TABLE s.two PARTITION OF s.t FOR VALUES IN (2); CREATE INDEX ON s.t (v);
        INSERT INTO s.t VALUES (1, 1), (2, 1), (3, 2), (4, 2)"""
    )
    before = dump()
    for change in ("UPDATE s.t SET v = 9 WHERE v = 1", "DROP TABLE s.two", "DROP TABLE s.t"):
        bench.round_trip("s.t", change)
        assert dump() == before
    bench.round_trip("s.one", "DROP TABLE s.one")
    assert dump() == before


def test_only_the_rows_that_differ_are_touched(bench):
    bench.sql("CREATE TABLE s.t AS SELECT n FROM generate_series(1, 100) AS n")
    untouched = "SELECT ctid::text, xmin::text FROM s.t WHERE n > 1 ORDER BY n"
    before = bench.sql(untouched)
    bench.round_trip("s.t", "UPDATE s.t SET n = 0 WHERE n = 1")
    assert bench.sql(untouched) == before
    assert bench.sql(f"SELECT count(*) FROM {bench.copies()[0]}") == [(101,)]


def test_tables_whose_rows_cannot_all_be_put_back_have_no_checkpoint(bench):
    bench.sql("CREATE TABLE s.t (n int); CREATE TABLE s.heir () INHERITS (s.t)")
    for table in ("s.t", "elsewhere.s.t"):
        assert (bench.store.keep(table, "a"), bench.store.digest(table)) == (None, NO_TABLE)


def test_two_runs_upgrade_and_keep_at_once(bench):
    def work(n):
        with bench.warehouse.session(Purpose("test")) as session:
            control_tables.upgrade(session, bench.warehouse)
            session.checkpoints.keep("s.t", f"n{n}")
            session.checkpoints.forget("s.t", ["n0"])

    bench.sql("DROP TABLE qvault.checkpoints, qvault.checkpoint_files, qvault.ledger_copy")
    bench.sql("UPDATE qvault.warehouse_info SET format = 1", "CREATE TABLE s.t AS SELECT 1 AS n")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert (bench.store.names(), len(bench.copies())) == ({"s.t": {"n1", "n2"}}, 1)


CHANGES = [
    "INSERT INTO s.t SELECT {n} % 7, 'a' FROM generate_series(1, 2)",
    "UPDATE s.t SET b = b || 'x' WHERE a = {n} % 20",
    "UPDATE s.t SET b = b WHERE a = {n} % 20",
    "UPDATE s.t SET b = b",
    "DELETE FROM s.t WHERE a = {n} % 20",
    "DELETE FROM s.t WHERE ctid = (SELECT min(ctid) FROM s.t)",
    "BEGIN; SAVEPOINT p; INSERT INTO s.t VALUES ({n}, 'late'); RELEASE p; COMMIT",
    "BEGIN; DELETE FROM s.t; ROLLBACK",
    "VACUUM s.t",
    "VACUUM FREEZE s.t",
    "VACUUM FULL s.t",
    "ALTER TABLE s.t DROP COLUMN b; ALTER TABLE s.t ADD COLUMN b text DEFAULT '{n}'",
    "TRUNCATE s.t; INSERT INTO s.t SELECT i % 20, '{n}' FROM generate_series(1, 40) AS i",
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("QVAULT_CHECKPOINT_STORIES", 1))))
def test_rows_that_move_vacuums_and_late_commits_hide_no_change(bench, seed):
    """The digest of a twin that has no checkpoints comes from hashing every row."""
    chance, store, kept = random.Random(seed), bench.store, {}
    bench.sql("CREATE TABLE s.t AS SELECT i % 20 AS a, 'b' AS b FROM generate_series(1, 40) AS i")

    def truth():
        bench.sql("DROP TABLE IF EXISTS s.twin", "CREATE TABLE s.twin AS TABLE s.t")
        return store.digest("s.twin")

    with bench.warehouse.session(Purpose("other")) as other:
        for n in range(50):
            roll = chance.random()
            bench.sql(*(each.format(n=n) for each in chance.sample(CHANGES, 2)))
            if roll < 0.2:
                other.begin()
                other.query(f"INSERT INTO s.t VALUES (-{n}, 'open')")
            digest = truth()
            assert store.digest("s.t") == digest
            if roll < 0.8 or not kept:
                assert store.keep("s.t", f"n{n}").digest == digest
                kept[f"n{n}"] = digest
            elif roll < 0.9:
                store.forget("s.t", [kept.popitem()[0]])
            else:
                store.restore([Restore("s.t", name := chance.choice(list(kept)))])
                assert truth() == kept[name]
            if roll < 0.2:
                other.commit()
    for name, digest in kept.items():
        store.restore([Restore("s.t", name)])
        assert truth() == digest


def test_a_row_that_goes_while_the_places_are_being_matched_is_seen_to_go(bench, monkeypatch):
    bench.sql("CREATE TABLE s.t AS SELECT generate_series(1, 9) AS n")
    bench.store.keep("s.t", "a")
    match = origins._unmatched

    def slowly(*places):
        with bench.warehouse.session(Purpose("other")) as other:
            other.query("DELETE FROM s.t WHERE n = 5")
        return match(*places)

    monkeypatch.setattr(origins, "_unmatched", slowly)
    assert bench.store.keep("s.t", "b").rows == 8


def test_a_checkpoint_does_not_touch_a_table_that_another_job_is_dropping(bench):
    bench.sql(FITTED, "CREATE TABLE s.plain (n int DEFAULT 1 UNIQUE)", "SET lock_timeout = '1ms'")
    with bench.warehouse.session(Purpose("test")) as other:
        other.query("BEGIN; DROP TABLE s.t")
        bench.round_trip("s.plain", "INSERT INTO s.plain VALUES (2)")
