"""Restating, undoing, replacing files and trying, as someone without scripts would."""

import gzip
import html
import re
import sys
import threading
from urllib.parse import urlencode

import pytest

from tests.console.visiting import text_of
from tests.hub.serving import wait
from tests.projects import wait_until
from vault_console.web import slow_answers
from vault_engine.app.signals import carry_out, claim_next
from vault_engine.common.errors import Refusal
from vault_engine.runner.cancellation import Cancellation

TOTAL = """
    create table if not exists total (n int);
    insert into total select coalesce((select max(n) from total), 0) + sum(n) from orders;
"""
FILE = "landing/orders_2013-01-02.csv"
ON_FILE = {"job": "orders", "date": "2013-01-02", "path": FILE}


def three_days(project, **settings):
    project.daily(3)
    for day in (1, 2, 3):
        project.write(f"landing/orders_2013-01-0{day}.csv", f"n\n{day}\n")
    project.yaml_job("orders", load="landing/orders_{{ business_date }}.csv", target="orders")
    project.job("total", TOTAL, **settings)
    project.run()


def totals(project):
    return project.column("select n from total order by n")


def form_of(response, action):
    form = response.text.partition(f'action="/do/{action}"')[2].partition("</form>")[0]
    fields = re.findall(r'name="(\w+)" value="([^"]*)"', form)
    assert fields, text_of(response)
    return {name: html.unescape(value) for name, value in fields}


def previewed(visitor, query):
    return form_of(visitor.get(f"/preview?{query}"), "run")


def serve_one(project):
    with project.vault() as vault:
        carry_out(vault, claim_next(vault), Cancellation())


def upload(visitor, content, expect=200, **changes):
    fields = form_of(visitor.get("/file?job=orders&date=2013-01-02"), "file-replace")
    form = urlencode(fields | {"file": fields["path"].rpartition("/")[2]} | changes)
    reply = visitor.http.post(
        "/do/file-replace", content=content, headers={"X-Form": form}, follow_redirects=True
    )
    assert reply.status_code == expect, text_of(reply)
    return text_of(reply)


def test_only_what_was_previewed_is_carried_out(project, console):
    three_days(project)
    visitor = console()
    project.write(FILE, "n\n20\n")
    assert f"{FILE} was sent again" in visitor.read("/restate")
    seen = previewed(visitor, "mode=stale")
    project.write(FILE, "n\n200\n")
    assert "Things changed after your preview" in visitor.do("run", **seen)
    assert "None has been made" in visitor.read("/restate")

    assert "Queued" in visitor.do("run", **previewed(visitor, "mode=stale"))
    project.write("landing/orders_2013-01-01.csv", "n\n100\n")
    serve_one(project)
    text = visitor.read("/request?id=1")
    assert "have changed since the preview" in text and "Preview it again" in text
    assert totals(project) == [1, 3, 6]

    seen = previewed(visitor, "mode=stale")
    for _ in range(2):
        assert "Restate / Request 2" in visitor.do("run", **seen)
    serve_one(project)
    assert totals(project) == [100, 300, 303]
    assert "Undo that" in visitor.read("/request?id=2")

    reversal = previewed(visitor, "mode=reverse")
    visitor.do("run", 422, mode="undo", date="2013-01-03")
    visitor.do("run", **previewed(visitor, "mode=undo&date=2013-01-03"))
    serve_one(project)
    assert totals(project) == [100, 300]
    assert "from 2013-01-03 on is owed again" in visitor.read("/restate")
    assert "can no longer be reversed" in visitor.read("/request?id=2")
    assert "Things changed after your preview" in visitor.do("run", **reversal)
    assert "undo.request 3 date 2013-01-03" in visitor.read("/audit")


def test_a_reversal_that_is_taken_up_again_is_not_made_twice(project, console):
    three_days(project)
    project.cli("undo", "--date", "2013-01-02", "--yes", expect=0)
    visitor = console()
    visitor.do("run", **previewed(visitor, "mode=reverse"))
    with project.vault() as vault:
        claim = claim_next(vault)
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr("vault_engine.runner.run.Runner._step", lambda *_: sys.exit())
            carry_out(vault, claim, Cancellation())
    wait(project, 600)
    serve_one(project)
    assert "Success" in visitor.read("/request?id=1")
    assert totals(project) == [1, 3, 6]


def test_a_request_shows_the_checks_that_failed_without_stopping_it(project, console):
    three_days(project, checks=[{"name": "plenty", "min_rows": 3, "blocking": False}])
    visitor = console()
    visitor.do("run", **previewed(visitor, "mode=rerun&date=2013-01-02&job=total"))
    serve_one(project)
    text = visitor.read("/request?id=1")
    assert "1 did not pass" in text and "Failed plenty total 2013-01-02" in text


def test_a_reversed_attempt_is_marked_until_it_is_taken_up_again(project, console):
    three_days(project)
    project.cli("run", "total", "--rerun", "--date", "2013-01-02", expect=0)
    visitor, marks = console(), []
    for _ in range(3):
        marks.append(visitor.read("/job?name=total").count("Reversed"))
        project.cli("undo", "--last", expect=0)
    assert marks == [0, 2, 0]


def test_a_refusal_offers_its_ways_on(project, console):
    three_days(project, history=1)
    visitor = console()
    text = visitor.read("/preview?mode=rerun&date=2013-01-01", 422)
    assert "total has no checkpoint" in text and "Rebuild…" in text and "--rebuild" not in text
    assert "Goes back" in visitor.read("/preview?mode=rerun&date=2013-01-01&rebuild=on")

    project.sql("insert into total values (99)")
    visitor.do("run", **previewed(visitor, "mode=undo&date=2013-01-03"))
    serve_one(project)
    assert "Discard outside changes…" in visitor.read("/request?id=1")
    visitor.do("run", **previewed(visitor, "mode=undo&date=2013-01-03&discard_changes=on"))
    serve_one(project)
    assert totals(project) == [1, 3]


def test_a_file_is_replaced_whole_or_not_at_all_and_can_be_put_back(project, console):
    three_days(project)
    visitor, file = console(), project.root / FILE
    assert "is empty" in upload(visitor, b"", 422)
    assert "holds just that already" in upload(visitor, b"n\n2\n", 409)
    assert "not named like" in upload(visitor, b"n\n7\n", 409, file="orders_2013-01-03.csv")
    assert "has no rows, where" in upload(visitor, b"n\n", 409)
    assert "lacks columns that" in upload(visitor, b"wind\n7\n", 409)
    assert "would not load" in upload(visitor, gzip.compress(b"n\n7\n" * 99)[:-9], 409)
    assert "has changed since it was shown" in upload(visitor, b"n\n7\n", 409, stamp="old")
    upload(visitor, b"n\n7\n", 404, path="vault.yaml", vouched="on")
    upload(visitor, b"n\n7\n", 403, token="old")
    assert "needs JavaScript" in visitor.do("file-replace", 422, **ON_FILE)
    assert file.read_text() == "n\n2\n" and len(list(file.parent.iterdir())) == 3

    assert "sent again" in upload(visitor, b"n\n7\n", file="orders_2013-01-02 (1).csv")
    sent = visitor.http.post("/do/file-download", data=ON_FILE | {"token": visitor.token()})
    assert sent.text == file.read_text() == "n\n7\n"
    earlier = form_of(visitor.get("/file?job=orders&date=2013-01-02"), "file-put-back")
    visitor.do("file-put-back", **earlier)
    assert file.read_text() == "n\n2\n"
    actions = re.findall(r"file\.\w+", visitor.read("/audit"))
    assert actions == ["file.put_back", "file.download", "file.replace"]
    upload(visitor, b"n\n", vouched="on")
    assert file.read_text() == "n\n"

    project.yaml_job("orders", load="landing/orders_{{ business_date }}.csv.gz", target="orders")
    upload(visitor, b"n\n8\n", file="orders_2013-01-02.csv")
    assert gzip.decompress((project.root / f"{FILE}.gz").read_bytes()) == b"n\n8\n"


def test_a_viewer_previews_and_neither_acts_nor_sees_rows(project, console):
    three_days(project)
    visitor = console(host="0.0.0.0")
    visitor.sign_in("vera", "viewer")
    reply = visitor.get("/preview?mode=undo&date=2013-01-02")
    assert "4 to undo" in text_of(reply) and "/do/run" not in reply.text
    for action in ("run", "try", "try-stop", "file-replace", "file-download", "file-put-back"):
        visitor.do(action, 403, **ON_FILE)
    for path in ("/file?job=orders", "/trial?id=1"):
        visitor.get(path, 403)
    assert visitor.read("/audit").count("access.denied") == 6


def test_a_change_is_tried_and_then_restated(project, console):
    three_days(project)
    project.job("total", TOTAL.replace("sum(n)", "sum(n) * 10"))
    visitor = console()
    assert "total What changed" in visitor.read("/try")
    assert "no job" in visitor.do("try", 422, job="--keep").lower()
    visitor.do("try", nonce="a")
    assert "Trial 1" in visitor.do("try", nonce="a")
    wait_until(lambda: "Running" not in visitor.read("/trial?id=1"))
    text = visitor.read("/trial?id=1")
    assert "1 row added, 1 row removed" in text and "- 6 + 33" in text
    assert totals(project) == [1, 3, 6]
    visitor.do("run", **previewed(visitor, "mode=changed&first=2013-01-02"))
    serve_one(project)
    assert totals(project) == [1, 21, 51]


def test_a_slow_answer_is_worked_out_once_and_handed_over_once(monkeypatch):
    monkeypatch.setattr(slow_answers, "PATIENCE_SECONDS", 0.01)
    answers, go, calls = slow_answers.SlowAnswers(), threading.Event(), []

    def work(on_draft):
        calls.append(go.wait())
        return len(calls)

    assert [answers.get(key, work) for key in "aabc"] == [None] * 4
    with pytest.raises(Refusal, match="3 other long answers"):
        answers.get("d", work)
    go.set()
    for key in "abc":
        wait_until(lambda key=key: answers.get(key, work))
    assert wait_until(lambda: answers.get("a", work)) == 4
