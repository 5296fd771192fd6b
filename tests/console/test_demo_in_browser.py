"""The walk through the demo in docs/console.md, on its last dates, in one browser and server."""

from playwright.sync_api import expect

from tests.hub.serving import serving

expect.set_options(timeout=120_000)

FLIGHTS = "select count(*) from fact.flights where business_date = '2013-01-12'"
PLANES = "select * from dim.plane order by tailnum"


def follow(place, name):
    place.get_by_role("link", name=name).first.press("Enter")


def press(place, name):
    place.get_by_role("button", name=name).first.press("Enter")


def save(page):
    press(page, "Preview")
    page.get_by_label("I have read the cautions").press("Space")
    press(page, "Save")
    page.wait_for_url("**/batch?*")


def fits_a_phone(page):
    page.wait_for_load_state()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360, page.url


def find_why_a_deadline_is_at_risk(page):
    follow(page, "Batches")
    follow(page, "Edit")
    page.get_by_label("Last date").fill("2013-01-14")
    save(page)
    follow(page, "Tonight")
    press(page, "Run what is due")
    expect(page.locator(".headline")).to_contain_text("2 deadlines at risk")
    follow(page.locator("#deadlines"), "marts_in_time")
    expect(page.locator("#standing")).to_contain_text("waits for the file landing/flights_2013")
    path = page.locator("#timeline tbody .job")
    expect(path).to_contain_text(["raw/flights", "dim/plane", "fact/flights", "mart/"])
    fits_a_phone(page)

    page.get_by_label("This load's file").fill("raw/flights")
    page.get_by_label("comes at").fill("3h")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("2 deadlines would be missed")
    expect(page.locator("#consequences .status").first).to_contain_text("Missed: 2h 4")
    fits_a_phone(page)


def correct_a_file_and_restate_it(page, corrected):
    follow(page, "Restate")
    form = page.locator("#correct")
    form.get_by_label("Load").select_option("raw/flights")
    form.get_by_label("Date").fill("2013-01-12")
    press(form, "Show its file")
    page.get_by_label("The corrected file").set_input_files(corrected)
    press(page, "Replace the file")
    expect(page.locator("#stale")).to_contain_text("was sent again with other content")
    fits_a_phone(page)
    follow(page, "Restate what is stale")
    expect(page.locator("#facts")).to_contain_text("2013-01-12 to 2013-01-13")
    expect(page.locator("#tables .item").first).to_contain_text("dim.plane")
    fits_a_phone(page)
    press(page, "Restate 5 jobs")
    expect(page.locator("#outcome")).to_contain_text("All that could run has succeeded")
    fits_a_phone(page)


def undo_that(page):
    follow(page, "Undo that")
    press(page, "Reverse 5 jobs")
    expect(page.locator("#outcome")).to_contain_text("Reversed")
    follow(page.locator("#tables"), "fact.flights")
    expect(page.locator("#rows tr").filter(has_text="2013-01-12")).to_contain_text("690")
    page.locator(".lineage .own a").filter(has_text="seats").press("Enter")
    expect(page.locator(".lineage text.name")).to_have_text(
        ["fact.flights", "dim.plane", "raw.planes"]
    )
    fits_a_phone(page)


def add_a_batch(page):
    follow(page, "Batches")
    follow(page, "Add a batch")
    page.wait_for_url("**/edit")
    page.get_by_label("Name").first.fill("reports")
    page.get_by_label("Groups, if").fill("mart")
    page.get_by_label("Time zone", exact=True).fill("America/New_York")
    page.get_by_label("First date").fill("2013-01-12")
    page.get_by_label("Last date").fill("2013-01-14")
    save(page)
    expect(page.get_by_role("heading", level=1)).to_contain_text("reports 2 jobs")


def test_an_operator_does_the_nights_jobs_by_keyboard_at_a_phones_width(demo, page):
    settings = demo.root / "vault.yaml"
    dates = "start: 2013-01-01, end: 2013-01-14", "start: 2013-01-12, end: 2013-01-13"
    settings.write_text(settings.read_text().replace(*dates))
    (demo.root / "landing/flights_2013-01-14.csv.gz").unlink()
    demo.cli("run", expect=0)
    planes = demo.sql(PLANES)
    page.set_viewport_size({"width": 360, "height": 700})
    with serving(demo, background=True, edits=True) as server:
        page.goto(server.url)
        find_why_a_deadline_is_at_risk(page)
        correct_a_file_and_restate_it(page, demo.root / "corrected/flights_2013-01-12.csv.gz")
        assert demo.column(FLIGHTS) == [590] and len(demo.sql(PLANES)) < len(planes)
        undo_that(page)
        assert demo.column(FLIGHTS) == [690] and demo.sql(PLANES) == planes
        add_a_batch(page)
        follow(page, "Audit")
        actions = ["batch.add", "undo.request", "run.request", "file.replace"]
        expect(page.locator("main td code")).to_contain_text(actions)
