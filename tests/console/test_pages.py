import re
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from zoneinfo import ZoneInfo

from tests.console.visiting import Visitor, failed_night
from tests.hub.serving import SUBSCRIPTION, TOPIC, serving
from tests.projects import wait_until
from vault_console.web import choices, lookout
from vault_console.web.charts import TimeAxis
from vault_console.web.routes import PAGES
from vault_engine.app.lineage import column_graph
from vault_engine.app.orchestration import note_key_prefix
from vault_engine.app.signals import carry_out, claim_next
from vault_engine.ledger.log_store import copy_rows
from vault_engine.lineage import scripts
from vault_engine.reports.console.batch_runs import BatchRuns
from vault_engine.reports.console.health import health
from vault_engine.reports.console.job import logged_statements
from vault_engine.reports.console.situation import survey
from vault_engine.runner.cancellation import Cancellation

RUN = "/run?batch=nightly&date=2013-01-01"


def follow_every_link(visitor):
    seen, queue = {"/"}, ["/"]
    for path in queue:
        links = re.findall(r'href="(/[^"#]*)', visitor.get(path).text)
        for link in {link.replace("&amp;", "&").partition("back=")[0] for link in links} - seen:
            seen.add(link)
            queue.append(link)
    return {path.partition("?")[0] for path in seen}


def test_every_link_of_an_empty_project_opens(console):
    visitor = console()
    assert {"/batches", "/jobs", "/job-health", "/hub", "/audit"} <= follow_every_link(visitor)
    assert "Nothing has run yet" in visitor.read("/")


def test_the_pages_work_on_a_postgresql_ledger(project, postgres):
    kpis = {"by_six": {"jobs": ["mart/daily"], "finish_by": "06:00"}}
    failed_night(project, days=2, ledger={"url": postgres.new_database()}, kpis=kpis)
    with serving(project, edits=True) as server:
        visitor = Visitor(server)
        assert "resumes at statement 2" in visitor.read("/job?name=sales/fact")
        assert "Failed statements 1" in visitor.read("/job-health")
        visitor.do("job-switch", job="sales/fact", statement=2, switch="off")
        visitor.do("run", batch="nightly", date="2013-01-01")
        with project.vault() as vault:
            carry_out(vault, claim_next(vault), Cancellation())
        lake = server.caller()
        lake.put(TOPIC, {})
        lake.put(SUBSCRIPTION, {"topic": "lake/loads"})
        lake.publish({})
        assert "2013-01-01 Partly run" in visitor.read("/batches")
        assert "job.off sales/fact" in visitor.read("/audit?action=OFF&subject=les/")
        missed = set(PAGES) - follow_every_link(visitor)
        assert missed <= {"/event", "/file", "/login", "/trial", "/what-if"}


def test_every_link_opens_with_contexts_stages_requests_and_events(project, console):
    nightly = {
        "calendar": {"every": "hour", "start": "2013-01-01T00:00", "end": "2013-01-01T00:00"},
        "context": {"region": ["emea", "a&b"]},
        "stages": [{"name": "land", "groups": ["raw"]}],
    }
    batches = {"hourly": nightly, "adhoc": {"groups": ["export"]}}
    project.configure(batches=batches, events={"placed": {"groups": ["live"]}})
    project.job("raw/a", "create or replace table a as select 1 as n")
    project.yaml_job("export/b", load="landing/b.csv", target="b")
    project.job("live/c", "create or replace table c as select cast('x' as int) as n")
    project.cli("event", "send", "placed", "--payload", "{}", expect=0)
    project.run()
    visitor = console()
    assert {"/run", "/job", "/event", "/preview"} <= follow_every_link(visitor)
    tonight = visitor.read("/")
    assert "1 event failed" in tonight and "waits for the file landing/b.csv" in tonight
    number = re.search(r"Event placed (\d+)", tonight)[1]
    assert "1 step will run again" in visitor.do("event-retry", id=number)


def test_tonight_gives_each_failure_and_wait_its_reason(project, console):
    project.job("fx/rates", "create or replace table rates as select 1 as n", flags=["rates_in"])
    areas = {"sales": {"jobs": ["mart/daily"]}, "orders": {"jobs": ["raw/orders"]}}
    kpis = {"by_six": {"jobs": ["mart/daily"], "finish_by": "06:00"}}
    project.set_time("2013-01-02T05:00:00+00:00")
    failed_night(project, kpis=kpis, business_areas=areas)
    visitor = console()
    text = visitor.read("/")
    assert "1 job failed · 1 deadline at risk · 1 hold-up" in text
    assert "Could not convert string 'n/a'" in text and "Holds back mart/daily" in text
    assert "held back by sales/fact" in visitor.read(RUN)
    assert "fx/rates for 2013-01-01 waits for the flag rates_in" in text
    assert "sales Held up" in text and "orders Ready since 05:00" in text
    assert "At risk by_six KPI 2013-01-01 06:00" in text


def test_a_date_that_never_ran_has_a_forecast_a_critical_path_and_deadlines(project, console):
    project.set_time("2013-01-02T01:00:00+00:00")
    project.daily(1, kpis={"by_six": {"jobs": ["c"], "finish_by": "06:00"}})
    project.job("a", "create or replace table a as select 1 as n", estimate="1h")
    project.job("b", "create or replace table b as select 1 as n", estimate="10m")
    project.job("c", "create or replace table c as select a.n from a, b", estimate="30m")
    visitor = console()
    text = visitor.read(RUN)
    assert "Expected end 02:30" in text and "Critical path 1h 30m" in text and "By 06:00" in text
    assert re.findall(r"On the critical path: (\w)", text) == ["a", "c"]
    assert re.findall(r"On the critical path: (\w)", visitor.read(f"{RUN}&to=b")) == ["b"]
    assert "Generation 2" not in visitor.read(f"{RUN}&generation=1")


def test_where_a_job_resumes_follows_the_runners_rule(project, console):
    failed_night(project)
    visitor = console()
    text = visitor.read("/job?name=sales.fact")
    assert "resumes at statement 2" in text and "1 inserted" in text
    file = project.root / "jobs/sales/fact.sql"
    file.write_text(file.read_text().replace("select *", "select amount"))
    wait_until(lambda: "Edited since it ran" in visitor.read("/job?name=sales/fact"))
    says = "starts from the top, because the SQL of statement 1 has changed since it committed"
    assert says in visitor.read("/job?name=sales/fact")
    heard = []
    project.run(listener=heard.append)
    assert says in str(heard)


def test_health_agrees_with_the_log_though_rows_are_copied_again(project, console):
    failed_night(project)
    project.run()
    with project.vault() as vault:
        with vault.ledger.write() as connection:
            runs = BatchRuns(connection, vault.catalog, survey(vault.planning))
            [run] = runs.unsettled
            [row] = logged_statements(runs, "raw/orders", run).values()
            copy_rows(connection, [row, replace(row, rows_inserted=40)])
        report = health(vault.ledger, vault.project.settings, vault.clock(), 7)
    log = project.log()
    assert sum(day.statements for day in report.days) == len(log) == 4
    assert sum(day.rows_inserted for day in report.days) == 41
    assert [each[:3] for each in report.failing] == [("sales/fact", 2, 2)]
    assert "Failed statements 2" in console().read("/job-health")


BAD_ADDRESSES = [
    ("/job?name=sales/fakt", 404, "Did you mean sales/fact"),
    ("/job?name=sales/fact&event=99", 404, "has not been initialised"),
    ("/batch?name=nighly", 404, "Did you mean nightly"),
    ("/batch?name=nightly&before=1e99", 422, "not a whole number"),
    ("/run?batch=nightly&date=soon", 422, "soon"),
    (f"{RUN}&context=region=moon", 404, "has not been initialised"),
    ("/preview?mode=again", 422, "There is no mode"),
    ("/job-health?days=9999", 422, "from 1 to 366"),
    ("/event?id=7", 404, "There is no event 7"),
    ("/topic?name=x", 404, "There is no topic"),
    ("/jobs?q=%00", 422, "NUL"),
]


def test_a_bad_address_gets_its_cause(project, console):
    project.daily(1)
    project.job("sales/fact", "create or replace table sales.fact as select 1 as n")
    visitor = console()
    for path, status, says in BAD_ADDRESSES:
        assert says in visitor.read(path, status), path


def test_a_broken_project_lists_its_problems(project, console):
    project.job("a", "select 1", retrys=2)
    visitor = console()
    assert "jobs/a.sql" in visitor.read("/", 503)
    visitor.get("/audit")


def test_links_to_dagster_use_its_keys_without_importing_it(project, console, monkeypatch):
    monkeypatch.setenv("QVAULT_DAGSTER_URL", "http://127.0.0.1:3000/")
    project.job("a", 'create or replace table sales."Order Items" as select 1 as n')
    visitor = console()
    assert ":3000/assets/sales/order_items" in visitor.get("/job?name=a").text.lower()
    assert ":3000/guess/default" in visitor.get("/batches").text
    project.daily(1, {"context": {"region": ["emea"]}})
    project.run()
    with project.vault() as vault:
        note_key_prefix(vault, ["shop", "eu"])
    visitor = console()
    dated = ":3000/assets/shop/eu/sales/order_items?view=partitions&amp;partition=2013-01-01%7cemea"
    assert dated in visitor.get("/job?name=a").text.lower()
    assert dated in visitor.get("/run?batch=nightly").text.lower()
    assert ":3000/guess/shop_eu_nightly" in visitor.get("/batches").text
    modules = "vault_assets.launch, vault_assets.keys, vault_console.web.routes"
    code = f"import sys, {modules}; exit('dagster' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_large_project_is_surveyed_by_a_child_and_shows_what_matters(
    project, console, monkeypatch
):
    monkeypatch.setattr(lookout, "SMALL", 1)
    monkeypatch.setattr(lookout, "keep_out_of_collections", lambda: None)  # It walks all tests.
    monkeypatch.setattr(choices, "PAGE_SIZE", 2)
    project.job("fx/rates", "create or replace table rates as select 1 as n", flags=["rates_in"])
    failed_night(project, business_areas={"orders": {"jobs": ["raw/orders"]}})
    visitor = console(background=True)
    assert "waits for the flag rates_in" in visitor.read("/")
    monkeypatch.setattr(lookout, "survey", None)
    assert "waits for the flag" not in visitor.do(
        "flag", flag="rates_in", date="2013-01-01", verb="set", back="/"
    )
    assert "Of 4 jobs, these are the critical path and those that failed" in visitor.read(RUN)
    project.cli("job", "off", "sales/fact", "--statement", "2", expect=0)
    project.run()
    assert "2013-01-01 nightly Partly run 4 done" in visitor.read("/")
    wait_until(lambda: "orders Ready" in visitor.read("/"))


def test_a_large_project_has_its_columns_traced_before_anyone_asks(project, monkeypatch):
    monkeypatch.setattr(lookout, "SMALL", 0)
    monkeypatch.setattr(lookout, "keep_out_of_collections", lambda: None)
    project.job("a", "create or replace table a as select n from outside")
    with project.vault() as vault, closing(lookout.Lookout(lambda: vault)) as watching:
        watching.prepare()
        wait_until((project.root / ".qvault/cache/lineage.json").exists)
        monkeypatch.setattr(scripts, "trace_script", None)
        assert [str(e.source) for e in column_graph(vault.catalog).edges_of("a")] == [
            "main.outside.n"
        ]


def test_the_axis_cuts_out_long_idle_stretches():
    axis = TimeAxis([(0, 600), (86400, 87000)], [1200], ZoneInfo("UTC"))
    assert len(axis.cuts) == 1
    assert axis.position(600) - axis.position(0) > 25
    assert 0 < axis.position(1200) < axis.position(86400) < axis.position(87000) < 100
    assert axis.ticks[-1].label.startswith("2 Jan")
