"""OpenLineage events, to a file and to a collector on the loopback address."""

import json
import socket
import sqlite3
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.lineage.standard import assert_standard
from tests.projects import wait_until
from tests.servers import LOOPBACK
from vault_engine.lineage import sending
from vault_engine.loads.extracts.origins import datasets_read

TO_FILE = {"file": "out/events.jsonl"}


def events_of(project):
    lines = (project.root / TO_FILE["file"]).read_text().splitlines()
    events = list(map(json.loads, lines))
    for event in events:
        assert_standard(event)
    return events


@pytest.fixture
def shop(project):
    project.write("landing/orders.csv", "id,amount\n1,5\n2,\n")
    project.yaml_job("orders", load="landing/orders.csv", target="raw.orders")
    project.job(
        "sales",
        """
        create temp table work as select * from raw.orders;
        create or replace table fact.sales as select id, amount * 2 as twice from work;
        """,
        checks=[{"name": "priced", "not_null": "twice"}, {"name": "some", "min_rows": 1}],
    )
    return project


@contextmanager
def collector():
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received.append((self.path, self.headers["Authorization"], body["eventType"]))
            self.send_response(201)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}", received
        finally:
            server.shutdown()


def test_each_attempt_has_its_lineage_counts_and_checks(shop):
    shop.daily(1, openlineage=TO_FILE, params={"api_token": "hush-hush"})
    shop.job("zed", "create table z as select error('hush-hush') from fact.sales")
    shop.run()
    text = (shop.root / "out/events.jsonl").read_text()
    events = {(e["job"]["name"], e["eventType"]): e for e in events_of(shop)}
    assert list(events) == [
        *(("orders", "START"), ("orders", "COMPLETE"), ("sales", "START"), ("sales", "COMPLETE")),
        *(("zed", "START"), ("zed", "FAIL")),
    ]
    done = events["sales", "COMPLETE"]
    assert done["run"]["runId"] == events["sales", "START"]["run"]["runId"]
    assert done["run"]["facets"]["nominalTime"]["nominalStartTime"] == "2013-01-01T00:00:00+00:00"
    (output,), (source, checked) = done["outputs"], done["inputs"]
    assert (source["name"], output["name"]) == ("warehouse.raw.orders", "warehouse.fact.sales")
    assert output["outputFacets"]["outputStatistics"]["rowCount"] == 2
    fields = output["facets"]["schema"]["fields"]
    assert [(f["name"], f["type"]) for f in fields] == [("id", "BIGINT"), ("twice", "BIGINT")]
    (origin,) = output["facets"]["columnLineage"]["fields"]["twice"]["inputFields"]
    assert (origin["name"], origin["field"]) == ("warehouse.raw.orders", "amount")
    assertions = checked["inputFacets"]["dataQualityAssertions"]["assertions"]
    assert {a["assertion"]: a["success"] for a in assertions} == {"priced": False, "some": True}
    assert "***" in events["zed", "FAIL"]["run"]["facets"]["errorMessage"]["message"]
    assert "hush-hush" not in text
    del origin["field"]
    with pytest.raises(AssertionError, match="is no InputField"):
        assert_standard(done)


def test_a_killed_run_gets_its_last_event_from_the_next_run_and_only_once(project):
    project.configure(openlineage=TO_FILE)
    project.job("slow", "create table s as select count(sleep_ms(1000000)) n")
    file = project.root / TO_FILE["file"]
    with project.start("run") as process:
        try:
            wait_until(lambda: file.exists() and file.read_text().endswith("\n"))
        finally:
            process.kill()
    project.job("slow", "create or replace table s as select 1 n")
    for _ in range(2):
        project.run()
    start, end, *rest = events_of(project)[:4]
    assert [e["eventType"] for e in (start, end, *rest)] == ["START", "FAIL", "START", "COMPLETE"]
    assert start["run"]["runId"] == end["run"]["runId"] != rest[0]["run"]["runId"]
    assert "worker lost" in end["run"]["facets"]["errorMessage"]["message"]
    assert [e["eventType"] for e in events_of(project)].count("FAIL") == 1


def test_an_extract_names_what_it_reads(project):
    project.daily(1, openlineage=TO_FILE)
    with closing(sqlite3.connect(project.root / "crm.db")) as crm:
        crm.executescript("create table accounts (day date); insert into accounts values (null)")
    query = "select * from accounts where day is not {{ business_date }}"
    project.yaml_job("a", extract="sqlite:///crm.db", query=query, target="raw.a")
    project.yaml_job("b", extract="${NOT_SET}", query=query, target="raw.b")
    project.run()
    inputs = {
        (e["job"]["name"], e["eventType"]): [(i["namespace"], i["name"]) for i in e["inputs"]]
        for e in events_of(project)
    }
    assert inputs["a", "COMPLETE"] == [(f"sqlite://{project.root}/crm.db", "accounts")]
    assert inputs["b", "FAIL"] == []


@pytest.mark.parametrize(
    ("url", "query", "namespace", "names"),
    [
        (
            "postgresql+psycopg://me:hush-hush@db/crm?sslpassword=hush-hush",
            'with a as (select * from Sales."Orders") select * from a, accounts',
            "postgres://db:5432",
            ["crm.public.accounts", "crm.sales.Orders"],
        ),
        ("mysql://me:hush-hush@db:1/crm", "select * from `a`", "mysql://db:1", ["crm.a"]),
        ("other://me:hush-hush@db/crm;pwd=hush-hush", "exec ((", "other://db", ["crm"]),
    ],
)
def test_an_extracts_datasets_hold_no_secret(tmp_path, url, query, namespace, names):
    assert datasets_read(url, tmp_path, query, {}) == [(namespace, name) for name in names]


def test_the_standard_variables_name_a_collector(shop, monkeypatch):
    with collector() as (url, received):
        # The client adds variables of its own.
        more = {"OPENLINEAGE_URL": url, "OPENLINEAGE_API_KEY": "key-1234"}
        monkeypatch.setattr("os.environ", sending.os.environ | more)
        shop.cli("run", expect=0)
    sent = ("/api/v1/lineage", "Bearer key-1234")
    assert received == [(*sent, "START"), (*sent, "COMPLETE")] * 2


@pytest.mark.parametrize("listens", [False, True])
def test_a_collector_that_is_down_or_silent_costs_only_a_warning(shop, monkeypatch, listens):
    monkeypatch.setattr(sending, "PATIENCE_SECONDS", 0.2)
    with socket.socket() as port:
        port.bind((LOOPBACK, 0))
        if listens:
            port.listen()
        shop.configure(openlineage={"url": f"http://{LOOPBACK}:{port.getsockname()[1]}"})
        assert "4 of 4 OpenLineage events were not sent" in shop.cli("run", expect=0).text
