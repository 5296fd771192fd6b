import html
import os
import re
from html.parser import HTMLParser

import pytest

from tests.console.visiting import text_of
from vault_engine.catalog.project import read_project
from vault_engine.catalog.yaml_files import parse_yaml
from vault_engine.common.errors import Refusal
from vault_engine.editor.settings_file import FileChanged, SettingsFile
from vault_engine.editor.yaml_text import rewritten

SETTINGS = """\
# The shop's warehouse
workers:   2   # more would swap

batches:
    nightly:
        calendar: { every: day, start: 2013-01-01, end: 2013-01-02 }  # in UTC
        stages:
        # Files first
        - name: land
          groups: [raw]
        # Then the marts
        - {name: publish, groups: [mart]}

# For every job
params:
    rate: 1.50
    limit: 7
"""
ADDS = "create table if not exists {0} (d date); insert into {0} select {{{{ business_date }}}}"


class Form(HTMLParser):
    """The editor's fields, as a browser would send them."""

    def __init__(self, visitor, batch=None):
        super().__init__()
        self.visitor, self.path = visitor, f"/edit?batch={batch}" if batch else "/edit"
        self._take(visitor.get(self.path))

    def _take(self, response):
        self.fields, self.text = {}, text_of(response)
        self.feed(response.text.partition('class="editor"')[2])
        for name, text in re.findall(
            r'<textarea[^>]* name="(.*?)".*?>\n(.*?)<', response.text, re.S
        ):
            self.fields[name] = html.unescape(text).replace("\n", "\r\n")

    def handle_starttag(self, tag, attributes):
        found = dict(attributes)
        if tag == "select":
            self._select = found["name"]
        elif tag == "option" and "selected" in found:
            self.fields[self._select] = found["value"]
        elif tag == "input" and (
            found.get("type") not in ("radio", "checkbox") or "checked" in found
        ):
            self.fields[found["name"]] = found.get("value", "on")

    def press(self, button, typed=(), expect=200):
        data = self.fields | dict(typed) | {"do": button}
        response = self.visitor.http.post(self.path, data=data, follow_redirects=True)
        assert response.status_code == expect, text_of(response).partition("Review")[2]
        self._take(response)
        return self.text

    def save(self, typed=()):
        """Returns the preview."""
        preview = self.press("preview", typed)
        assert "is saved" in self.press("save", {"accepted": "on"})
        return preview


@pytest.fixture
def shop(project):
    project.job("raw/orders", ADDS.format("raw.orders"))
    project.job("mart/daily", ADDS.format("mart.daily"))
    return project.write("vault.yaml", SETTINGS)


def test_an_edit_changes_only_its_own_lines_and_is_audited(project, console, shop):
    visitor = console(edits=True)
    form = Form(visitor, "nightly")
    assert "says already" in form.press("preview")
    form.press("up stages 1")
    form.press("add pairs 0")
    typed = {"pairs.0.first": "publish", "pairs.0.last": "land", "stages.1.partial": "true"}
    preview = form.save(typed | {"stages.1.name": "load", "params.1.value": "8"})
    assert "The project is valid" in preview and "+ limit: 8" in preview
    assert shop.read_text() == SETTINGS.replace("limit: 7", "limit: 8").replace(
        SETTINGS[SETTINGS.index("        # Files") : SETTINGS.index("\n# For every")],
        """\
        # Then the marts
        - {name: publish, groups: [mart]}
        # Files first
        - name: load
          groups: [raw]
          partial: true
        pairs: [[publish, load]]
""",
    )
    assert "batch.edit nightly difference" in visitor.read("/audit")


def test_what_is_typed_reads_back_as_that_text(project, console, shop, monkeypatch):
    monkeypatch.setenv("X", "from the environment")
    shop.write_text(SETTINGS + '    home: "${X}/in"\n')
    texts = ["no", "007", "7", "1:30", "2013-01-05", "${X}", "${$}", "null", "~", "true", "1.0", ""]
    texts += ["a: b #c", "*x", " [é]😀 ", "<b>'\"", "two\nlines", "\n x\n", "{{ batch_id }}", "1e3"]
    form = Form(console(edits=True), "nightly")
    typed = {"params.2.value": "${X}/out"}
    for number, text in enumerate(texts, 3):
        row = {"there": "1", "name": f"0{number}", "value": text.replace("\n", "\r\n")}
        typed |= {f"params.{number}.{column}": value for column, value in row.items()}
    form.save(typed)
    assert read_project(project.root).settings.params == {
        "rate": "1.50",
        "limit": 7,
        "home": "from the environment/out",
        **{f"0{number}": text for number, text in enumerate(texts, 3)},
    }
    again = Form(form.visitor, "nightly")
    assert again.fields["params.8.value"] == "${X}"
    assert "says already" in again.press("preview")


def test_a_new_batch_takes_its_groups_and_their_finished_dates(project, console, shop):
    project.daily(2)
    project.run()
    form = Form(console(edits=True))
    typed = {"name": "nightly", "groups": "mrat", "calendar.start": "2013-01-01"}
    assert "a batch nightly already" in form.press("preview", typed, 422)
    assert "Did you mean mart ?" in form.press("preview", {"name": "no"})
    assert "cannot be saved" in form.press("save", expect=422)
    form.press("preview", {"groups": "mart", "calendar.end": "2013-01-03"})
    assert "tick the box" in form.press("save", expect=422)
    assert "not what you previewed" in form.press("save", {"rerun": "auto", "accepted": "on"}, 422)
    preview = form.save()
    assert "moves from nightly to no . Its finished dates go with it" in preview
    assert "2013-01-03 is due already" in preview
    assert "2013-01-02 Success 1 done" in form.text and "skipped" not in form.text
    project.run()
    assert project.column("select day(d) from mart.daily order by d") == [1, 2, 3]
    assert project.column("select day(d) from raw.orders order by d") == [1, 2]


def test_an_edit_that_would_strand_or_repeat_work_is_refused_or_explained(project, console, shop):
    project.daily(3, {"context": {"region": ["emea", "apac"]}}, environments={"test": None})
    fails = "; select if({{ context.region }} = 'apac' and {{ period_end }} > '2013-01-03 12:00', "
    project.job("mart/daily", ADDS.format("mart.daily") + fails + "error('no'), 1)", run_ahead=True)
    (project.root / "jobs/raw/orders.sql").unlink()
    project.run()
    visitor, saved = console(edits=True), shop.read_text()

    def judged(typed, refused):
        form = Form(visitor, "nightly")
        preview = form.press("preview", typed)
        assert ("previewed" not in form.fields) == refused, preview
        return preview

    assert "(region=apac) has begun and not finished" in judged({"context.0.value": "emea"}, True)
    assert "region=emea will no longer run" in judged({"context.0.value": "apac"}, False)
    assert "would be done twice" in judged({"context.0.value": "apac, eu"}, True)
    renamed = {"there": "1", "name": "eu", "value": "emea"}
    renamed = {f"context_renamed_from.0.{column}": value for column, value in renamed.items()}
    assert "region=eu carries on" in judged({"context.0.value": "apac, eu"} | renamed, False)
    assert "(region=apac) is still open" in judged({"calendar.end": "2013-01-02"}, True)
    assert "2012-12-31 is new on the calendar" in judged({"calendar.start": "2012-12-31"}, False)
    project.cli("batch", "stop", "nightly", "--date", "2013-01-03", "--as", "aborted", expect=0)
    later = {"calendar.end": "2013-01-06"}
    assert "loaded twice" in judged(later | {"calendar.every": "6h"}, True)
    assert "loaded twice" in judged(later | {"calendar.timezone": "Asia/Tokyo"}, True)
    assert "never be loaded" in judged(later | {"calendar.start": "2013-01-05"}, False)
    hourly = later | {"calendar.every": "6h", "calendar.start": "2013-01-04"}
    assert "cannot be rerun" in judged(hourly, False)
    visitor = console(edits=True, environment="test")
    assert "In default : The next date" in judged(later | {"calendar.every": "6h"}, True)
    assert shop.read_text() == saved


def test_a_file_that_changed_meanwhile_is_kept_and_so_is_the_form(project, console, shop):
    form = Form(console(edits=True), "nightly")
    form.press("preview", {"rerun": "auto", "params.1.value": "8"})
    theirs = SETTINGS.replace("01-02", "01-09").replace("limit: 7", "limit: 9") + "# theirs\n"
    shop.write_text(theirs)
    refusal = form.press("save", expect=409)
    assert "has changed since" in refusal and "You both changed params" in refusal
    assert shop.read_text() == theirs
    form.save()
    assert shop.read_text() == theirs.replace("limit: 9", "limit: 8").replace(
        "[mart]}\n", "[mart]}\n        rerun: auto\n"
    )


def test_only_an_operator_edits_and_only_under_edit(project, console, shop):
    assert "qvault serve --edit" in (plain := console()).read("/edit", 403)
    assert plain.http.post("/edit", data={"token": plain.token()}).status_code == 403
    assert "Add a batch" not in plain.read("/batches")
    visitor = console(edits=True, host="0.0.0.0")
    visitor.sign_in("wall", "viewer")
    assert "Add a batch" not in visitor.read("/batches")
    assert "is a viewer" in visitor.read("/edit", 403)
    assert visitor.http.post("/edit", data={"token": visitor.token()}).status_code == 403
    assert "wall access.denied POST /edit" in visitor.read("/audit")


def test_it_mends_a_group_in_no_batch_and_shows_no_secret(project, console, shop):
    shop.write_text(SETTINGS + "    api_token: opensesame\n")
    project.job("extra/one", "create or replace table one as select 1 as n")
    form = Form(console(edits=True), "nightly")
    form.press("preview", {"stages.1.groups": "mart, extra", "params.1.value": "8"})
    assert "opensesame" not in form.text + str(form.fields)
    form.save()
    project.cli("validate", expect=0)
    assert "api_token: opensesame" in shop.read_text()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_the_file_keeps_its_encoding_line_ends_link_and_mode(tmp_path, encoding):
    real = tmp_path / "real.yaml"
    real.write_bytes("# café\r\nworkers: 2\r\n".encode(encoding))
    real.chmod(0o640)
    (tmp_path / "vault.yaml").symlink_to(real)
    file = SettingsFile.read(tmp_path)
    file.replace(rewritten(file.text, {"workers": 3}))
    with pytest.raises(FileChanged):
        file.replace("workers: 4\n")
    assert real.read_bytes() == "# café\r\nworkers: 3\r\n".encode(encoding)
    assert real.stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir(tmp_path)) == ["real.yaml", "vault.yaml"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "a:\n  b: [x]\n"),
        ("# only\n", "# only\na: 1\n"),
        ("---\na: 1 # one\n\n# two\nb: 007", "---\na: 2 # one\n\n# two\nb: 007\n"),
        ("{a: 1, b: 007}\n", "{a: 2, b: 007}\n"),
        ("a:\nb: 1\n", "a:\n  c: null\nb: 1\n"),
        ("a: &c {x: 1}\nb: *c\n", "a: &c {x: 2}\nb:\n  x: 1\n"),
        ("a: &c\n  x: 1\nb: *c\n", "a: &c\n  x: 1\nb:\n  x: 2\n"),
        ("a: &c {x: 1}\nb:\n  <<: *c\n", "a: &c {x: 1}\nb:\n  x: 2\n  <<: *c\n"),
        ("a: &c {x: 1, z: 1}\nb:\n  <<: *c\n  w: 1\n", "a: &c {x: 1, z: 1}\nb:\n  z: 1\n  w: 1\n"),
        ("a: |\n  x\n  # y\n\n# b\nb: 1\n", "a: |-\n  x\n  z\n\n# b\nb: 1\n"),
        ("a:\n  # x\n  - x\n  - w  # w\n", "a:\n  # x\n  - w  # w\n"),
        ("a:\n-\n  name: x\n  p: 1\n", "a:\n-\n  name: x\n  p: 2\n"),
        ("a:\n  - p: 1\n    name: x\n", "a:\n  - name: x\n"),
        ("a: 1\t# x\ty\nb: 'é😀 #'\t# z\n", "a: 2\t# x\ty\nb: 'x'\t# z\n"),
        ("a: &c {x: 1}\nb: *c  # as a\n", "a: &c {x: 1}\nb:  # as a\n  x: 2\n"),
        ("a: |  # x\n  b # c\n  d\n", "a: |-  # x\n  b # c\n  e\n"),
        ("# top\n{a: 1}  # end\n", "# top\n{a: 2}  # end\n"),
        ("a: [ # é😀\n  x,  # x\n]\n", "a: [ # é😀\n  z,  # x\n  w,\n]\n"),
        ("a: {b: 1,  # b\n    c: 1}\n", "a: {b: 2,  # b\n    c: 1, d: [x]}\n"),
        ("a: [\n  x,  # x\n  w,  # w\n]\n", "# x\n# w\na: [w, x]\n"),
        ('{\n  "a": {\n    "b": 1\n  }\n}\n', '{\n  "a": {\n    "b": 2\n  },\n  c: {d: x}\n}\n'),
        ("a: {1: x, at: 06:00, b: No}\n", "a: {1: z, at: 06:00, b: No}\n"),
    ],
)
def test_yaml_is_changed_in_place(before, after):
    assert rewritten(before, parse_yaml(after, "", []).data) == after


def test_an_anchor_that_others_need_is_not_removed():
    with pytest.raises(Refusal, match="text editor"):
        rewritten("a: &c {x: 1}\nb: *c\n", {"b": {"x": 1}})
