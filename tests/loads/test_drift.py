"""Files whose types and columns change from one delivery to the next."""

from datetime import date
from decimal import Decimal

import pytest

from vault_engine.catalog.load_settings import LoadSettings
from vault_engine.loads.reading import SAMPLE_ROWS
from vault_engine.loads.targets import Target


def on(day):
    return {"business_date": date(2024, 1, day)}


@pytest.mark.parametrize("mode", ["append", "replace"])
@pytest.mark.parametrize(
    ("first", "kind", "later"),
    [
        ("9.50", "DOUBLE", "-"),
        ("1", "BIGINT", "007"),
        ("1", "BIGINT", "99999999999999999999"),
        ("TRUE", "BOOLEAN", "maybe"),
        ("2024-01-31", "DATE", "2024-02-30"),
        ("2024-01-31", "DATE", "45322"),
        ("09:00:00", "TIME", "25:00:00"),
    ],
)
def test_a_column_with_values_never_turns_to_text_unasked(landing, mode, first, kind, later):
    landing.load(landing.column(first))
    before = landing.rows()
    message = landing.refusal(landing.column(first, later), mode=mode)
    assert message.startswith(f"data.csv:3: Column `v` holds `{later}`, but in raw.t")
    assert "`columns: {v: varchar}`" in message
    assert (landing.types()["v"], landing.rows()) == (kind, before)


def test_the_cell_named_is_one_that_no_widening_would_hold(landing):
    landing.load(landing.column("1"))
    content = landing.column("1.5", "NA", *["2"] * SAMPLE_ROWS, "-")
    message = landing.refusal(content, mode="append")
    assert message.startswith(f"data.csv:{SAMPLE_ROWS + 4}: Column `v` holds `-`")
    assert "`nulls: ['NA', '-']`" in message
    landing.load(content, mode="append", nulls=["NA", "-"])
    assert landing.notices == ["The column `v` of raw.t was widened from BIGINT to DOUBLE."]


def test_text_that_is_asked_for_adds_no_digits(landing):
    landing.load(landing.column("401", "250.5"))
    landing.load(landing.column("V70.0"), mode="append", columns={"v": "varchar"})
    assert landing.texts() == ["401", "250.5", "V70.0"]
    assert "changed from DOUBLE to VARCHAR" in landing.notices[0]


def test_a_new_column_that_one_word_makes_text_is_reported(landing):
    landing.load(landing.column("1.5", "-", "2"))
    assert "is text because it holds `-`" in landing.notices[0]
    landing.load(landing.column("1.5", "-", "2"))
    assert landing.notices == []


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        ("9223372036854775807", "BIGINT"),
        ("9200000000000000001", "BIGINT"),
        ("-9223372036854775808", "BIGINT"),
        ("9223372036854775808", "VARCHAR"),
    ],
)
def test_every_bigint_is_one(landing, value, kind):
    landing.load(landing.column(value))
    assert (landing.types()["v"], landing.texts()) == (kind, [value])


@pytest.mark.parametrize("together", [True, False])
def test_decimals_of_two_shapes_get_one_that_holds_both(landing, together):
    files = [landing.parquet(f"SELECT {v} AS v") for v in ("1234.5", "0.255::DECIMAL(4,3)")]
    for delivery in [files] if together else zip(files):
        landing.load(*delivery, mode="append")
    assert landing.types() == {"v": "DECIMAL(7,3)"}
    assert landing.rows() == [(Decimal("1234.5"),), (Decimal("0.255"),)]


@pytest.mark.parametrize(
    "values", [("{a: 1, b: 2}", "{b: 3, c: 4}"), ("[1]", "{a: 1}"), ("1", "'x'"), ("1", "true")]
)
def test_parquet_types_that_disagree_do_not_become_text(landing, values):
    first, second = (landing.parquet(f"SELECT {value} AS v") for value in values)
    assert landing.refusal(first, second).startswith("1data.csv:1: Column `v` holds")
    landing.load(first)
    assert "in raw.t the column is" in landing.refusal(second, mode="append")


def test_a_declared_struct_takes_files_with_some_of_its_fields(landing):
    files = [landing.parquet(f"SELECT {v} AS v") for v in ("{a: 1, b: 2}", "{b: 3, c: 4}")]
    landing.load(*files, columns={"v": "struct(a int, b int, c int)"})
    assert landing.rows() == [({"a": 1, "b": 2, "c": None},), ({"a": None, "b": 3, "c": 4},)]


def test_a_new_column_fails_is_ignored_or_is_added(landing):
    old, new = "a,b\n1,x\n", "a,Extra,b\n2,2.5,y\n"
    landing.load(old, scope=on(1))
    assert "`on_new_column: add`" in landing.refusal(new, scope=on(2))
    landing.load(new, scope=on(2), on_new_column="ignore")
    assert list(landing.types()) == ["a", "b", "business_date"]
    assert landing.notices == ["Ignored, as raw.t has no such column: `Extra`."]
    landing.load(new, scope=on(2), on_new_column="add")
    assert landing.notices == ["The column `extra` of raw.t was added, as DOUBLE."]
    landing.load(old, scope=on(1), on_new_column="add")
    assert landing.sql("SELECT a, extra FROM raw.t ORDER BY a") == [(1, None), (2, 2.5)]


def test_adding_columns_does_not_excuse_losing_one(landing):
    landing.load("a,b\n1,2\n", on_new_column="add")
    assert "Missing: `b`" in landing.refusal("a\n1\n", on_new_column="add")
    declared = {"on_new_column": "add", "columns": {"b": "bigint"}}
    assert "was renamed" in landing.refusal("a,c\n1,2\n", **declared)
    landing.load("a\n3\n", mode="append", **declared)
    assert landing.rows() == [(1, 2), (3, None)]
    assert landing.notices == [
        "The column `b` of raw.t is NULL for data.csv, which does not have it."
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_a_glob_of_older_and_newer_files_loads_afresh_and_again(landing, order):
    files = ["a\n1\n", "a,b\n2,3\n"][::order]
    for _ in range(2):
        landing.load(*files, on_new_column="add")
        assert landing.sql("FROM raw.t ORDER BY a") == [(1, None), (2, 3)]


def test_a_declared_column_may_come_later_than_the_table(landing):
    settings = {"on_new_column": "add", "columns": {"b": "varchar"}, "mode": "append"}
    landing.load("a\n1\n", **settings)
    landing.load("a,b\n2,3\n", **settings)
    assert landing.rows() == [(1, None), (2, "3")]


@pytest.mark.parametrize(
    ("form", "value"),
    [
        ("%Y-%m-%dT%H:%M:%SZ", "2024-03-05T23:30:00Z"),
        ("%Y%m%dT%H%M%SZ", "20240305T233000Z"),
        ("%Y-%m-%dT%H:%M:%S.000Z", "2024-03-05T23:30:00.000Z"),
        ("%d/%m/%Y %H:%M:%S UTC", "05/03/2024 23:30:00 UTC"),
        ("%a %b %d %H:%M:%S +0000 %Y", "Tue Mar 05 23:30:00 +0000 2024"),
        ("%d.%m.%Y %I:%M %p (GMT-05:30)", "05.03.2024 06:00 PM (GMT-05:30)"),
    ],
)
@pytest.mark.parametrize("columns", [{}, {"v": "timestamptz"}])
def test_a_zone_that_the_format_spells_out_counts(landing, form, value, columns):
    landing.load(landing.column(value), date_format=form, timezone="Europe/Berlin", columns=columns)
    assert landing.types()["v"] == "TIMESTAMP WITH TIME ZONE"
    assert landing.texts() == ["2024-03-05 23:30:00"]


def test_a_time_that_the_clocks_skip_is_not_moved(landing):
    settings = {"timezone": "Europe/Berlin", "columns": {"v": "timestamptz"}}
    assert "holds `2024-03-31 02:30`" in landing.refusal(
        landing.column("2024-03-31 02:30"), **settings
    )


def test_new_settings_leave_a_fingerprint_alone_until_they_are_set():
    settings = LoadSettings(load="a.csv", header_row=2)
    assert settings.model_dump(exclude_defaults=True) == {"load": "a.csv", "header_row": 2}


@pytest.mark.parametrize("delimiter", ["\t", "|", ","])
def test_a_thousand_does_not_become_a_fraction_on_a_day_without_decimal_commas(landing, delimiter):
    landing.load(landing.column("1.234", "2,5", delimiter=delimiter))
    later = landing.column("1.234", delimiter=delimiter)
    assert "Set `decimal" in landing.refusal(later, mode="append")
    landing.load(later, mode="append", decimal=",")
    assert landing.texts() == ["1234.0", "2.5", "1234.0"]


def test_every_column_that_does_not_fit_is_named_at_once(landing):
    landing.load("code,price,n\n401,9.5,1\n")
    first, second = landing.refusal("code,price,n\nV70.0,-,2\n").splitlines()
    assert "`code` holds `V70.0`" in first
    assert "`price` holds `-`" in second


def test_a_file_that_fits_is_loaded_without_a_scan_of_the_table(landing, monkeypatch):
    landing.load("n,d\n1,2013-01-01\n", mode="append")
    monkeypatch.setattr(Target, "_stored", property(lambda _: pytest.fail("it was scanned")))
    landing.load("n,d\n2,2013-01-02\n", mode="append")
    assert [n for n, _ in landing.rows()] == [1, 2]
