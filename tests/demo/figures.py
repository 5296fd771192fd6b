"""The right answers for the flights demo, computed with pandas from the published data (CC0)."""

import csv
from pathlib import Path

MEASURES = "flights, cancelled, arr_n, arr_delay_sum, late15, miles"


def expected(name):
    with (Path(__file__).parent / f"{name}.csv").open() as file:
        return [(key, *map(int, rest)) for key, *rest in list(csv.reader(file))[1:]]


def _sums_by(key, query):
    sums = ", ".join(f"sum({measure})" for measure in MEASURES.split(", "))
    rows = query(f"SELECT {key}, {sums} FROM mart.carrier_daily GROUP BY 1")
    return sorted((str(key), *map(int, rest)) for key, *rest in rows)


def assert_daily_figures(query, days):
    """`query` takes SQL and returns rows."""
    assert _sums_by("business_date", query) == expected("by_day")[:days]


def assert_demo_figures(query):
    assert_daily_figures(query, days=14)
    assert _sums_by("carrier", query) == expected("by_carrier")
    assert query("SELECT count(*) FROM fact.flights")[0][0] == 12_208


def end_on(demo, date):
    settings = demo.root / "vault.yaml"
    settings.write_text(settings.read_text().replace("end: 2013-01-14", f"end: {date}"))
