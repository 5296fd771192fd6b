from playwright.sync_api import expect

from tests.console.test_editor import ADDS, SETTINGS

expect.set_options(timeout=120_000)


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
