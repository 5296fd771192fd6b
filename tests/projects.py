"""A project on disk, driven as a user would: through files, the engine and the command."""

import contextlib
import io
import json
import subprocess
import sys
import time
from dataclasses import dataclass
from datetime import datetime
from textwrap import dedent

import yaml

from tests.duckdb_files import rows_of
from vault_console.cli.main import main
from vault_engine.app.vault import Vault
from vault_engine.planner.selection import Selection
from vault_engine.reports.log import statement_log
from vault_engine.reports.status import batch_status

QVAULT = [sys.executable, "-m", "vault_console"]


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err


class Project:
    def __init__(self, root):
        self.root = root
        self._offset = 0.0
        (root / "jobs").mkdir(parents=True, exist_ok=True)

    def clock(self):
        return time.time() + self._offset

    def set_time(self, moment):
        """The engine's clock runs on from here. The command line keeps the real one."""
        self._offset = datetime.fromisoformat(moment).timestamp() - time.time()

    def write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(dedent(text).lstrip("\n"))
        return file

    def configure(self, **settings):
        self.write("vault.yaml", yaml.safe_dump(settings, sort_keys=False))

    def daily(self, days=3, batch=None, **settings):
        """One batch, `nightly`, from 2013-01-01."""
        calendar = {"every": "day", "start": "2013-01-01", "end": f"2013-01-{days:02}"}
        self.configure(batches={"nightly": {"calendar": calendar, **(batch or {})}}, **settings)

    def job(self, name, sql, **settings):
        header = f"/* vault\n{yaml.safe_dump(settings)}*/\n" if settings else ""
        self.write(f"jobs/{name}.sql", header + dedent(sql).lstrip("\n"))

    def yaml_job(self, name, **settings):
        self.write(f"jobs/{name}.yaml", yaml.safe_dump(settings))

    def vault(self):
        return Vault(self.root, clock=self.clock)

    def run(self, *jobs, workers=None, listener=lambda event: None, **selection):
        with self.vault() as vault:
            return vault.run(Selection(jobs=jobs, **selection), workers=workers, listener=listener)

    def status(self):
        with self.vault() as vault:
            return batch_status(vault.planning, last=0).rows

    def dates(self):
        return {row["business_date"]: row["status"] for row in self.status()}

    def jobs(self, date=None):
        return next(r["jobs"] for r in reversed(self.status()) if r["business_date"] == date)

    def log(self, job=None):
        with self.vault() as vault:
            return [row for row in statement_log(vault.ledger) if job in (None, row["job"])]

    def sql(self, text):
        return rows_of(self.root / "warehouse.duckdb", text)

    def column(self, text):
        return [row[0] for row in self.sql(text)]

    def cli(self, *arguments, expect=None):
        """`qvault` in this process."""
        out, err, status = io.StringIO(), io.StringIO(), 0
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            try:
                main(["-C", str(self.root), *map(str, arguments)])
            except SystemExit as end:
                status = end.code
        outcome = Outcome(status, out.getvalue(), err.getvalue())
        assert "Query Vault itself failed" not in outcome.err
        assert expect in (None, status), outcome.text
        return outcome

    def json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json").out)

    def start(self, *arguments, **options):
        """`qvault` as a process of its own."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([*QVAULT, *arguments], cwd=self.root, **pipes, **options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return found


def ran(report):
    """The jobs and dates that a run finished successfully, in order."""
    return [
        (attempt.job, attempt.business_date) if attempt.business_date else attempt.job
        for attempt in report.attempts
        if attempt.status == "SUCCESS"
    ]
