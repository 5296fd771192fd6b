import pytest

from tests.console.visiting import failed_night
from tests.hub.serving import wait
from vault_console.web.routes import ACTIONS, PAGES

PAUSE = {"area": "sales", "verb": "pause"}
FOR_TEAMS = {"request-client", "request-topic", "request-subscription", "decide"}
CHANGES = {path.removeprefix("/do/") for path in ACTIONS} - {"login", "logout", "/edit"}
PRIVATE = PAGES.keys() - {"/login", "/portal"}


@pytest.fixture(autouse=True)
def one_job(project):
    project.job("sales/fact", "create or replace table sales.fact as select 1 as n")


def test_on_loopback_it_opens_only_under_its_own_name(console):
    visitor = console()
    for host in ("localhost:8400", "127.0.0.1", "[::1]:8400"):
        assert "sales/fact" in visitor.get("/jobs", headers={"Host": host}).text
    for host in ("example.test", "localhost.example.test:8400", "[", ""):
        assert "sales" not in visitor.get("/jobs", 403, headers={"Host": host}).text
    visitor.get("/jobs", 403, headers={"Origin": "http://example.test"})
    behind_a_proxy = visitor.get("/jobs", headers={"X-Forwarded-For": "192.0.2.1"})
    assert behind_a_proxy.url.path == "/login"


def test_actions_need_the_pages_own_origin_and_token(console):
    visitor = console()
    for origin in ("http://example.test", "http://127.0.0.1:1", "null"):
        assert "another site" in visitor.do("area", 403, {"Origin": origin}, **PAUSE)
    for site in ("cross-site", "same-site"):
        visitor.do("area", 403, {"Sec-Fetch-Site": site}, **PAUSE)
    for token in ("", "0" * 32, "é"):
        assert "Reload the page" in visitor.do("area", 403, token=token, **PAUSE)
    assert visitor.http.get("/do/area", params=PAUSE).status_code == 405
    assert "(console)" not in visitor.read("/audit")
    assert "area.pause sales" in visitor.do("area", 200, {"Origin": visitor.url}, **PAUSE)


def test_a_form_never_leads_to_another_site(console):
    visitor = console()
    for back in ("//example.test", "/\\example.test", "http://example.test", "/\t/x"):
        reply = visitor.http.post("/do/area", data=PAUSE | {"token": visitor.token(), "back": back})
        assert reply.headers["location"] == "/", back


def test_elsewhere_a_stranger_sees_and_changes_nothing(console):
    visitor = console(host="0.0.0.0")
    for path in PRIVATE:
        assert visitor.get(path).url.path == "/login"
    for action in CHANGES - {"request-client"}:
        visitor.do(action, 401, **PAUSE)
    assert "vault/tables" not in visitor.read("/portal")
    assert "unknown, revoked" in visitor.do("login", 401, secret="qvs_wrong")


def test_a_viewer_sees_everything_and_changes_nothing(project, console):
    failed_night(project)
    visitor = console(host="0.0.0.0")
    visitor.sign_in("vera", "viewer")
    for path in (
        "/",
        "/batch?name=nightly",
        "/run?batch=nightly",
        "/job?name=sales/fact",
        "/portal",
    ):
        assert visitor.get(path).text.count('action="/do/') == 1  # Sign out
    for action in CHANGES:
        assert "is a viewer" in visitor.do(action, 403, **PAUSE)
    assert "vera access.denied POST /do/area" in visitor.read("/audit")


def test_a_client_with_no_role_has_only_the_portal(console):
    visitor = console(host="0.0.0.0")
    visitor.sign_in("lake")
    assert visitor.get("/").url.path == "/portal"
    for path in PRIVATE - {"/"}:
        visitor.get(path, 403)
    for action in CHANGES - FOR_TEAMS:
        visitor.do(action, 403, **PAUSE)


def test_a_session_lasts_while_it_is_used_and_no_longer(project, console):
    visitor = console(host="0.0.0.0")
    secret = visitor.sign_in("dana", "operator")
    for _ in range(2):
        wait(project, 2400)
        assert "dana area.pause sales" in visitor.do("area", **PAUSE)
    wait(project, 3700)
    assert visitor.get("/").url.path == "/login"

    visitor.do("login", secret=secret)
    cookies = dict(visitor.http.cookies)
    visitor.do("logout")
    visitor.http.cookies = cookies
    assert visitor.get("/").url.path == "/login"

    visitor.http.cookies.clear()
    visitor.do("login", secret=secret)
    project.cli("client", "revoke", "dana", expect=0)
    assert visitor.get("/").url.path == "/login"


def test_users_text_is_shown_as_text(project, console):
    markup = "<img src=x onerror=alert(1)>"
    project.configure(events={"placed": {"groups": ["live"]}})
    sql = f"-- tag: {markup}\ncreate or replace table t as select cast('{markup}' as int) as n"
    project.job(f"sales/{markup}", sql, description=markup, area=markup)
    project.job("live/note", "create or replace table notes as select 1 as n")
    project.run()
    visitor = console()
    caller = visitor.server.caller()
    event = {"eventName": "placed", "payload": {markup: markup}, "eventSource": markup}
    number = caller.post("/v1/rtevent", event)["actionId"]
    caller.put("/v1/projects/lake/topics/loads", {"schema": {"properties": {markup: {}}}})
    caller.publish({markup: markup}, source=markup)
    visitor.do("request-client", name="eve", reason=markup)
    visitor.do("area", area=markup, verb="pause")
    paths = ["/", "/jobs", f"/job?name=sales/{markup}", "/run?batch=default", "/job-health"]
    paths += [
        "/events",
        f"/event?id={number}",
        "/hub",
        "/topic?name=lake/loads",
        "/portal",
        "/audit",
    ]
    for path in paths:
        page = visitor.get(path)
        assert "<img src=x" not in page.text and "&lt;img src=x" in page.text, path
        assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "<img src=x" not in visitor.get(f"/job?name={markup}{markup}", 404).text
