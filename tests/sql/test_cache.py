import subprocess
import sys
from dataclasses import replace

import pytest

from tests.sql.reading import context
from vault_engine.sql.cache import ScriptCache
from vault_engine.sql.model import SqlPart
from vault_engine.sql.script import read_script

SQL = """-- tag: größe
    delete from {{ params.schema | identifier }}.t where d = {{ business_date }} and kind = 'a';
    create table n as select rate(x) + 1 from s where d < {{ business_date }};
    create view v as from s; create macro m() as (select 1 from fx);
    update u set a = b; alter table n rename to o; drop table o; call p(); commit"""
PARTS = [SqlPart(SQL, "job.sql")]
OTHER = [SqlPart("select 1", "other.sql")]


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "cache" / "sql.json"
    cache = ScriptCache(path)
    cache.read(PARTS, context())
    cache.save()
    return path


def test_a_hit_equals_a_fresh_reading(path):
    assert ScriptCache(path).read(PARTS, context()) == read_script(PARTS, context())


def test_scripts_at_hand_stay_in_the_file_when_another_is_added(path, monkeypatch):
    earlier = ScriptCache(path)
    script = earlier.read(PARTS, context())
    later = ScriptCache(path, earlier.scripts)
    assert later.read(PARTS, context()) is script
    other = later.read(OTHER, context())
    later.save()
    monkeypatch.setattr("vault_engine.sql.script.read_script", None)
    assert [ScriptCache(path).read(parts, context()) for parts in (PARTS, OTHER)] == [script, other]


def test_a_hit_needs_no_parser_and_writes_nothing(path):
    program = f"""if True:
        import sys, pathlib
        from vault_engine.sql import cache, names, placeholders, traits
        from vault_engine.sql.dialects import DIALECTS
        from vault_engine.sql.model import SqlContext, SqlPart
        stored = cache.ScriptCache(pathlib.Path(sys.argv[1]))
        script = stored.read({PARTS!a}, {context()!r})
        stored.save()
        print(len(script.statements), "sqlglot" in sys.modules)"""
    before = path.stat().st_ino
    done = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert (done.stdout, done.stderr, path.stat().st_ino) == ("9 False\n", "", before)


@pytest.mark.parametrize(
    ("part", "setting"),
    [
        ({"text": SQL.replace("from s", "from z")}, {}),
        ({"file": "moved.sql"}, {}),
        ({"enabled": False}, {}),
        ({}, {"schema": "other"}),
        ({}, {"params": {"schema": "prod"}}),
        ({}, {"functions": {"rate": frozenset({"main.fx"})}}),
    ],
)
def test_whatever_changes_the_result_is_a_miss(path, part, setting):
    changed = [replace(PARTS[0], **part)], replace(context(), **setting)
    assert (
        ScriptCache(path).read(*changed) == read_script(*changed) != read_script(PARTS, context())
    )


def test_scripts_that_were_not_read_are_dropped(path):
    cache = ScriptCache(path)
    cache.read(OTHER, context())
    cache.save()
    assert "other.sql" in path.read_text()
    assert "job.sql" not in path.read_text()
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:200],
        lambda data: data.replace(b"main.s", b"main.z"),
        lambda data: b"\xff\xfe\x00",
        lambda data: b"[]",
        lambda data: b'{"check": 1, "scripts": [2]}',
    ],
)
def test_a_damaged_file_is_replaced(path, damage):
    whole = path.read_bytes()
    path.write_bytes(damage(whole))
    cache = ScriptCache(path)
    assert cache.read(PARTS, context()) == read_script(PARTS, context())
    cache.save()
    assert path.read_bytes() == whole


def test_it_works_without_a_place_to_write(path):
    for place in (None, path / "under-a-file.json", path.parent):
        cache = ScriptCache(place)
        script = cache.read(PARTS, context())
        cache.save()
        assert script == cache.read(PARTS, context())
