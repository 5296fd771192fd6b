from playwright.sync_api import expect

from tests.console.test_editor import ADDS, SETTINGS
from tests.console.visiting import failed_night
from tests.projects import wait_until

expect.set_options(timeout=120_000)


def refresh(page):
    page.evaluate("refresh()")


def test_a_failed_night_is_mended_from_the_console(project, console, page):
    failed_night(project)
    visitor = console(background=True)
    page.goto(visitor.url)
    expect(page.locator(".headline")).to_contain_text("1 job failed")
    page.locator("#failed").get_by_role("link", name="sales/fact").click()

    statement = page.get_by_role("article").filter(has_text="Could not convert string 'n/a'")
    expect(statement).to_contain_text("add the adjustments")
    expect(page.locator("#resumption")).to_contain_text("resumes at statement 2")
    statement.get_by_role("button", name="Switch off").click()
    page.get_by_role("dialog").get_by_role("button", name="Switch off").click()
    expect(page.locator("#resumption")).to_contain_text("resumes at statement 3")

    page.locator(".trail").get_by_role("link", name="2013-01-01").click()
    expect(page.locator("#run-status")).to_have_text("Failed")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#run-status")).to_have_text("Partly run")

    wait_until(lambda: "Request 1:" not in visitor.read("/"))
    assert project.column("select amount from mart.daily") == [8]
    assert [(row["statement"], row["status"]) for row in project.log("sales/fact")] == [
        (1, "SUCCESS"),
        (2, "FAILED"),
        (3, "SUCCESS"),
    ]
    assert "job.off sales/fact statement 2" in visitor.read("/audit")


def test_a_refresh_or_a_refusal_keeps_focus_scroll_and_typing(project, console, page):
    failed_night(project, days=12)
    page.set_viewport_size({"width": 900, "height": 400})
    page.goto(f"{console().url}/batch?name=nightly")
    field = page.get_by_label("Only dates this far apart")
    field.fill("soon")
    scrolled = page.evaluate("scrollY")
    project.cli("batch", "stop", "nightly", "--date", "2013-01-12", "--as", "aborted", expect=0)
    refresh(page)
    expect(page.get_by_role("row").filter(has_text="2013-01-12")).to_contain_text("Aborted")
    expect(field).to_be_focused()
    expect(field).to_have_value("soon")
    assert page.evaluate("scrollY") == scrolled > 0

    page.get_by_label("From").first.fill("2013-01-02")
    field.press("Enter")
    expect(page.locator(".form-error")).to_contain_text("soon is not a duration")
    refresh(page)
    expect(page.locator(".form-error")).to_be_visible()
    expect(field).to_have_value("soon")


def test_it_works_by_keyboard_and_in_the_dark(project, console, page):
    failed_night(project)
    page.goto(console().url)
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_focused()
    page.keyboard.type("gb")
    expect(page.get_by_role("heading", level=1)).to_have_text("Batches")
    page.wait_for_load_state()
    page.keyboard.type("/mart/daily\n")
    expect(page.get_by_role("heading", level=1)).to_contain_text("mart/daily")
    page.wait_for_load_state()

    skip = page.locator("main").get_by_role("button", name="Skip")
    skip.press("Enter")
    expect(page.get_by_role("button", name="Cancel")).to_be_focused()
    page.keyboard.press("Escape")
    expect(skip).to_be_focused()
    assert project.jobs("2013-01-01")["mart/daily"] == "WAITING"

    page.get_by_role("button", name="Switch between light and dark").press("Enter")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 24)")


def test_signing_in_leads_on_and_a_lost_server_is_announced(project, console, page):
    failed_night(project)
    visitor = console(host="0.0.0.0")
    page.goto(f"{visitor.url}/run?batch=nightly")
    page.get_by_label("secret").fill(visitor.server.secret("dana", role="operator"))
    page.get_by_label("secret").press("Enter")
    page.get_by_role("button", name="Prioritise mart/daily").click()
    expect(page.get_by_role("row").filter(has_text="Goes first")).to_contain_text("mart/daily")
    page.context.set_offline(True)
    refresh(page)
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")


def test_a_choice_outlasts_a_refresh_and_a_double_click_is_one_action(project, console, page):
    project.daily(1)
    project.job("a", "create or replace table a as select 1 as n", flags=["ready"])
    visitor = console()
    lake = visitor.server.caller()
    lake.put("/v1/projects/lake/topics/loads", {})
    for name in ("one", "two"):
        visitor.do("request-client", name=name)
    page.goto(f"{visitor.url}/portal")
    topic = page.locator("select[name=topic]")
    topic.select_option("lake/loads")
    lake.put("/v1/projects/lake/topics/added", {})
    refresh(page)
    expect(topic).to_contain_text("lake/added")
    expect(topic).to_have_value("lake/loads")

    approve = page.get_by_role("button", name="Approve")
    approve.first.click()
    expect(approve).to_have_count(1)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    assert not page.evaluate("sending")
    assert visitor.read("/audit").count("signup.approve") == 1

    page.goto(f"{visitor.url}/run?batch=nightly")
    page.locator("#flags").get_by_role("button", name="Set").click()
    page.get_by_role("button", name="Clear").dblclick(delay=150)
    expect(page.locator("#flags")).to_contain_text("Not set")
    assert visitor.read("/audit").count("flag.") == 2

    page.set_viewport_size({"width": 360, "height": 700})
    page.locator("#stop summary").click()
    menu = page.locator("#stop form").bounding_box()
    assert 0 <= menu["x"] <= menu["x"] + menu["width"] <= 360
    for path in ("/hub", "/audit", "/jobs", "/run?batch=nightly", "/topic?name=lake/loads"):
        page.goto(visitor.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_a_batch_is_added_by_keyboard_and_survives_a_changed_file(project, console, page):
    project.job("raw/orders", ADDS.format("raw.orders"))
    project.job("mart/daily", ADDS.format("mart.daily"))
    file = project.write("vault.yaml", SETTINGS)
    project.set_time("2013-01-03T09:00:00+00:00")
    page.goto(f"{console(edits=True).url}/batches")
    page.get_by_role("link", name="Add a batch").press("Enter")
    page.wait_for_url("**/edit")
    page.get_by_label("Name").first.fill("<b>weekdays")
    page.get_by_label("First date").fill("2013-01-03")
    page.get_by_label("Time zone", exact=True).fill("Europe/Pariss")
    expect(page.get_by_label("Cron expression")).to_be_hidden()
    for day in ("Thu", "Fri"):
        page.get_by_role("checkbox", name=day).press("Space")
    page.get_by_role("button", name="Add a stage").press("Enter")
    stage = page.get_by_role("group", name="Stage 1")
    expect(stage.get_by_label("Name")).to_be_focused()
    for key in ("n", "o", "Tab", *"mart", "Tab", "Tab", "Y"):
        page.keyboard.press(key)
    page.get_by_label("First date").press("Enter")
    review = page.get_by_role("region", name="Review")
    expect(review).to_contain_text("Did you mean Europe/Paris?")
    expect(review).to_be_focused()

    page.get_by_label("Time zone", exact=True).fill("Europe/Paris")
    page.keyboard.press("Enter")
    expect(page.locator("#coming tbody th").nth(2)).to_have_text("2013-01-10 Thu")
    expect(review).to_contain_text("moves from nightly to <b>weekdays")
    file.write_text(SETTINGS.replace("limit: 7", "limit: 9"))
    page.get_by_role("button", name="Save").press("Enter")
    expect(review).to_contain_text("has changed since this form was opened")
    expect(stage.get_by_label("May close over failures")).to_have_value("true")

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.emulate_media(color_scheme="dark")
    expect(review.locator(".changes .good").first).to_have_css("color", "rgb(92, 201, 140)")
    page.get_by_label("I have read the cautions").press("Space")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_contain_text("<b>weekdays 1 job")
    added = """groups: []}
    "<b>weekdays":
      calendar:
        start: "2013-01-03"
        timezone: Europe/Paris
        weekdays: [thu, fri]
      stages:
        - name: "no"
          groups: [mart]
          partial: true
"""
    assert file.read_text() == SETTINGS.replace("limit: 7", "limit: 9").replace(
        "groups: [mart]}\n", added
    )
