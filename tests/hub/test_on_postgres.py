from concurrent.futures import ThreadPoolExecutor

from tests.hub.serving import SUBSCRIPTION, TOPIC, loaded, reader, serving
from tests.projects import wait_until
from tests.servers import postgres_rows
from vault_engine.reports import hub as overview


def test_the_hub_works_on_a_postgresql_ledger(project, postgres):
    ledger = {"url": postgres.new_database()}
    settings = {"environments": {"test": {"ledger": ledger}}, "events": {"e": {"groups": "rt"}}}
    reader(project, ledger=ledger, **settings)
    project.job("rt/a", "CREATE OR REPLACE TABLE t.rt AS SELECT 1 x")
    with serving(project, background=True) as server:
        lake = server.caller()
        lake.put(TOPIC)
        lake.put(SUBSCRIPTION, {"topic": "loads", "ackDeadlineSeconds": 600})
        with ThreadPoolExecutor(4) as pool:
            ids = list(pool.map(lambda number: lake.publish({"n": number}), range(20)))
            pulls = pool.map(lambda _: lake.pull(most=5), range(4))
            pulled = [message for batch in pulls for message in batch]
        assert {ids[m["data"]["n"]]: m["messageId"] for m in pulled} == {x: x for x in ids}
        lake.post(f"{SUBSCRIPTION}/ack", {"ackIds": [m["ackId"] for m in pulled[1:]]})
        lake.post(f"{SUBSCRIPTION}/nack", {"ackIds": [pulled[0]["ackId"]]})
        assert lake.get(SUBSCRIPTION)["backlog"] == 1

        lake.publish(loaded())
        lake.post("/v1/rtevent", {"eventName": "e", "payload": [1]})
        request = f"/v1/runs/{lake.post('/v1/runs')['requestId']}"
        wait_until(lambda: lake.get(request)["done"])
        assert lake.get(request)["status"] == "SUCCESS"
        assert lake.get("/v1/rtevent/list")[0]["status"] == "SUCCESS"
        assert 'qvault_topic_messages{topic="vault/tables"} 2' in server.http.get("/metrics").text
        with project.vault() as vault:
            assert overview.flows(vault.ledger)[0]["producers"] == [
                {"name": "lake", "messages": 21}
            ]

        lake.get("/v1/topics", headers={"Environment": "test"}, expect=401)
        schemas = "SELECT nspname FROM pg_namespace WHERE nspname LIKE 'qvault%'"
        assert postgres_rows(ledger["url"], schemas) == [("qvault_ledger",)]
        assert server.http.get("/health").json() == {"status": "ok"}
