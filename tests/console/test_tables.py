"""A table's page."""

import re

from tests.console.test_restating import FILE, three_days
from vault_console.web.lineage_picture import MOST_BOXES, picture
from vault_engine.app.lineage import NearbyLineage
from vault_engine.lineage.model import ColumnEdge, TableColumn


def read(visitor, query):
    while "being worked out" in (text := visitor.read(f"/table?name={query}")):
        pass
    return text


def test_each_table_has_its_own_rows_columns_and_checks(project, console):
    project.daily(1)
    project.write("setup/1.sql", "create table outside as select * from range(7) t(n)")
    both = "create or replace table many as from outside; create or replace table few as select 1 n"
    checks = [{"name": "plenty", "table": "few", "min_rows": 2}]
    project.job("split", both, target=["many", "few"], checks=checks)
    project.job("sum", 'create or replace table total as select sum(n) as "<b>" from many')
    project.run()
    visitor = console()
    assert "comes from outside. Read by split" in visitor.read("/jobs?q=outside&jump=1")
    assert visitor.get("/jobs?q=Main.Total&jump=1").url.path == "/table"
    assert visitor.get("/jobs?q=sum&jump=1").url.path == "/job"
    many, few = read(visitor, "main.many"), read(visitor, "main.few")
    assert "2013-01-01 As today 7 0 0" in many and "no check on it" in many
    assert "2013-01-01 As today 1 0 0" in few and "Failed plenty" in few

    first, second = "main.many.n main.outside.n split", 'main.total."<b>" main.many.n sum'
    assert first in many and second in many
    assert second not in read(visitor, "main.outside")
    assert second in read(visitor, "main.outside&column=n")
    assert "has no column m" in visitor.read("/table?name=main.many&column=m", 404)
    assert "many" in visitor.read("/table?name=main.mny", 404)


def test_rows_and_sql_are_those_that_stand_after_an_edit_or_a_reversal(project, console):
    three_days(project)
    visitor = console()
    project.write(FILE, "n\n5\n6\n")
    project.cli("run", "--stale", expect=0)
    assert "2013-01-02 As today 2 0" in read(visitor, "main.orders")
    project.cli("undo", "--last", expect=0)
    assert re.search(r"2013-01-02 \D*As today 1 0", read(visitor, "main.orders"))
    assert "1 inserted" in visitor.read("/job?name=orders&date=2013-01-02").partition("History")[0]

    file = project.root / "jobs/total.sql"
    file.write_text("select 1;" + file.read_text().replace("sum(n)", "max(n)"))
    text = read(visitor, "main.total&on=2013-01-01")
    assert "It had 3 rows" in text
    assert "Carried" in text and "2013-01-01 Edited since 1 0 0" in text
    assert re.search(r"What ran for 2013-01-01 .* -insert .*sum\(n\).* \+insert .*max\(n\)", text)
    assert re.search(r"Checkpoints .* 2013-01-03 2 .* Undo to here", text)


def test_the_picture_runs_one_way_and_says_what_it_leaves_out():
    def edge(source, target):
        return ColumnEdge(source and TableColumn(source, "n"), TableColumn(target, "n"), "job")

    upstream = [edge("a", "b"), edge("b", "t"), edge("a", "t"), edge("t", "t"), edge(None, "b")]
    drawn = picture("t", NearbyLineage(["n"], ["n"], upstream, [edge(None, "u")]))
    x = {box.table: box.x for box in drawn.boxes}
    assert x["a"] == x[""] < x["b"] < x["t"] < x["u"]
    assert sorted(curve.certain for curve in drawn.curves) == [False] * 2 + [True] * 3

    readers = [edge("t", f"r{n}") for n in range(MOST_BOXES + 3)]
    assert picture("t", NearbyLineage(["n"], ["n"], [], readers)).left_out == 3
