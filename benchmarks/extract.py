"""Times an extract from PostgreSQL to DuckDB beside dlt.

    python -m benchmarks.extract --dlt /path/to/venv/bin/python

That environment needs `dlt[duckdb,sql_database,parquet]`, connectorx, pandas and `psycopg[binary]`.
The contenders take turns, each as a whole process into a fresh database file, and must leave the
same rows. CPU seconds are the client's; the server's are in the wall time alone.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import duckdb

from tests.servers import postgres_rows, postgres_server

TABLE = """
CREATE UNLOGGED TABLE orders AS
SELECT i::bigint AS id, (i::bigint * 7919 % 100000)::int AS customer,
    DATE '2020-01-01' + i % 1500 AS ordered,
    TIMESTAMPTZ '2020-01-01 00:00Z' + i * interval '7 seconds' AS shipped,
    (i::bigint * 104729 % 1000000 / 100.0)::numeric(12, 2) AS amount,
    CASE WHEN i % 50 > 0 THEN i % 100 END AS quantity,
    (ARRAY['north', 'south', 'east', 'west'])[i % 4 + 1] AS region,
    'note, ' || left(md5(i::text), 22) AS note
FROM generate_series(1, {rows}) AS i
"""
SUMMARY = """
SELECT count(*), sum(id), sum(amount::DECIMAL(12, 2)), count(quantity), sum(hash(note)),
    max(epoch(shipped)) FROM raw.orders
"""
DLT = """
import sys, dlt
from dlt.sources.sql_database import sql_table
url, backend, streams = sys.argv[1], *sys.argv[2].partition("-")[::2]
more = {"backend_kwargs": {"return_type": "arrow_stream"}} if streams else {}
table = sql_table(url, "orders", backend=backend, chunk_size=100_000, **more)
warehouse = dlt.destinations.duckdb("warehouse.duckdb")
pipeline = dlt.pipeline("bench", pipelines_dir="state", destination=warehouse, dataset_name="raw")
pipeline.run(table, loader_file_format="parquet")
"""
QUIET = {"RUNTIME__DLTHUB_TELEMETRY": "false", "RUNTIME__LOG_LEVEL": "ERROR"}


def measure(words: list[str], url: str) -> tuple[tuple[float, float, float], object]:
    """Seconds, CPU seconds and peak megabytes, and a summary of the rows."""
    with TemporaryDirectory() as folder:
        (job := Path(folder, "jobs", "orders.yaml")).parent.mkdir()
        job.write_text(f"extract: {url}\nquery: select * from orders\ntarget: raw.orders\n")
        began = time.perf_counter()
        process = subprocess.Popen(
            words, cwd=folder, env=os.environ | QUIET, stdout=subprocess.DEVNULL
        )
        _, process.returncode, used = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        assert process.returncode == 0
        with duckdb.connect(
            Path(folder, "warehouse.duckdb"), config={"memory_limit": "50MB"}
        ) as db:
            rows = db.execute(SUMMARY).fetchone()
    return (seconds, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024), rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--dlt", help="a Python that has dlt; without it, only Query Vault runs")
    parser.add_argument("--backends", nargs="+", default=["connectorx", "connectorx-stream"])
    options = parser.parse_args()
    with postgres_server() as server:
        url = server.new_database()
        postgres_rows(url, TABLE.format(rows=options.rows))
        postgres_rows(url, "VACUUM ANALYZE orders")
        contenders = {"qvault run": [sys.executable, "-m", "vault_console", "run"]}
        for backend in options.backends if options.dlt else ():
            contenders[f"dlt, {backend}"] = [options.dlt, "-c", DLT, url, backend]
        figures, summaries = {name: [] for name in contenders}, set()
        for _ in range(options.repeat):
            for name, words in contenders.items():
                figure, summary = measure(words, url)
                figures[name].append(figure)
                summaries.add(summary)
    for name, each in figures.items():
        seconds, cpu, peak = map(median, zip(*each, strict=True))
        print(f"{name:26}{seconds:7.1f} s{cpu:7.1f} CPU s{peak:7.0f} MB")
    assert len(summaries) == 1, summaries


if __name__ == "__main__":
    main()
