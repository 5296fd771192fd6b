"""Tells a random story of failures, corrections and undos, and holds the tables to a plain loop.

python -m tests.history.stories FIRST_SEED COUNT [postgres | joins]
"""

import json
import re
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from random import Random

from tests.history.dying import die_at_commit, in_a_process
from tests.history.pipelines import FILE_COLUMNS, SHAPES, Pipeline
from tests.history.sites import OnDuckDB, OnPostgres, read
from tests.projects import Project
from tests.servers import postgres_server

EMPTIES = re.compile(r"TRUNCATE|DELETE FROM \S+ WHERE TRUE|DROP TABLE|CREATE OR REPLACE")
LAST_DAY = 5
RAW_COLUMNS = "d DATE, region VARCHAR, id INT, g VARCHAR, v BIGINT, due DATE, business_date DATE"


def date(day):
    return f"2013-01-{day:02}"


class Story:
    def __init__(self, seed, root, site, *, kills=0.15, joins=False):
        self.random, self.site, self.kills = Random(seed), site, kills
        self.pipeline = Pipeline(self.random, postgres=site.postgres, joins=joins)
        self.project, self.batch_names = Project(root), ["one", "two"]
        self.history = self.random.choice([None] * 8 + [14, 2]) if self.pipeline.dated else None
        self.days, self.files, self.altered = 0, {}, []
        self.skipped, self.marked, self.left_out = set(), set(), set()
        self.told, self.counts = [], Counter()

    def tell(self):
        pipeline, random = self.pipeline, self.random
        self.project.write("setup/001.sql", ";\n".join(pipeline.setup))
        for table, mode in pipeline.loads.items():
            parts = ["{{ business_date }}"] * pipeline.dated
            parts += ["{{ context.region }}"] * (pipeline.layout == "contexts")
            self.project.yaml_job(
                f"early/{table[4:]}",
                load=f"in/{'_'.join([table, *parts])}.csv",
                target=table,
                mode=mode,
                settle="0s",
                columns={"d": "date", **FILE_COLUMNS},
            )
        for job in pipeline.jobs:
            self.write(job)
        for _ in range(random.choice([2, 3, 3]) if pipeline.dated else 1):
            self.open_day()
        self.qvault("run")
        steps = [self.next_day, self.fail, self.fail, self.rerun, self.edit]
        if pipeline.dated:
            steps += [self.correct] * 3 + [self.undo] * 2 + [self.change_by_hand, self.alter]
        if pipeline.joins and pipeline.dated:
            steps += [self.rename] * 3
        for _ in range(3):
            random.choice(steps)()
            self.check()
        return self.counts

    # What happens

    def next_day(self):
        self.open_day()
        self.qvault("run")

    def correct(self):
        day, before = self.some_day(), self.tables()
        self.deliver(day, again=True)
        if self.go_back(day, "run", "--stale"):
            self.maybe_reverse(before)

    def rerun(self):
        day, before = self.some_day(), self.tables()
        jobs = self.random.choice([[], [self.random.choice(self.pipeline.jobs).name]])
        dates = ["--date", date(day)] * self.pipeline.dated
        if not self.pipeline.dated and self.left_out:
            return
        if self.go_back(day, "run", *jobs, "--rerun", *dates) and self.pipeline.dated:
            self.maybe_reverse(before)
        self.go_back(day, "run", *["--stale"] * self.pipeline.dated, may_die=False)

    def edit(self):
        day = self.some_day()
        if self.pipeline.dated or not self.left_out:
            self.rewrite(self.random.choice(self.pipeline.jobs), day)
            self.go_back(day, "run", "--changed", *["--from", date(day)] * self.pipeline.dated)

    def undo(self):
        day, before = self.some_day(), self.tables()
        jobs = self.random.choice([[], [self.random.choice(self.pipeline.jobs).name]])
        undone = [c for c in self.statuses("SUCCESS") if c[1] >= day and c[0] in (jobs or c)]
        if not undone:
            return
        command, had_run = ("undo", *jobs, "--date", date(day)), self.statuses("SUCCESS")
        plan = self.project.cli(*command, "--dry-run", "--json")
        if self.go_back(day, *command, "--yes"):
            assert self.statuses("SUCCESS").isdisjoint(undone)
            listed = {(c["job"], c["business_date"]) for c in json.loads(plan.out)["undone"]}
            waiting = had_run & self.statuses("WAITING")
            self.compare(self.cells(), {c for c in waiting if (c[0], date(c[1])) not in listed})
            if self.random.random() < 0.3:
                self.qvault("undo", "--last")
                assert self.tables() == before
                return
        if self.random.random() < 0.5:
            self.deliver(self.random.randint(day, self.days), again=True)
        self.go_back(day, "run", "--stale", may_die=False)

    def fail(self):
        """A job fails part of the way, on a new date or in a replay, and someone deals with it."""
        random, job, dated = (
            self.random,
            self.random.choice(self.pipeline.jobs),
            self.pipeline.dated,
        )
        replay = dated and not (self.history == 2 or self.marked) and random.random() < 0.5
        if replay:
            self.deliver(first := self.some_day(), again=True)
        elif not self.open_day():
            return
        day = random.randint(first, self.days) if replay else self.days
        self.sql(f"INSERT INTO w.trips VALUES ('{job.label}', '{date(day)}', 'tripped')")
        failed = self.qvault("run", *["--stale"] * replay, expect=(0, 1)).status
        self.sql("DELETE FROM w.trips")
        ways = ["resume", "restart", "edit", "skip", *["correct"] * dated]
        way = random.choice(ways) if failed else "resume"
        self.counts[f"failures, then {way}"] += failed
        if way == "skip" and self.skip(job, day):
            self.skipped.add(day)
            if not dated:
                self.qvault("run")
                self.left_out |= {(name, day, None) for name, _, _ in self.statuses("MISSED")}
                return
        elif way == "edit":
            self.rewrite(job, day)
            self.go_back(day, "run", "--changed", *["--from", date(day)] * dated)
        elif way == "correct":
            self.deliver(day, again=True)
        elif way == "restart":
            self.go_back(day, "run", "--restart")
        self.go_back(day, "run", *["--stale"] * dated, may_die=False)

    def skip(self, job, day):
        """Without a calendar, nothing can fill a table again as an earlier request did."""
        if self.pipeline.dated or not EMPTIES.search(";".join(job.texts)):
            self.go_back(day, "job", "skip", job.name, *["--date", date(day)] * self.pipeline.dated)
            return True
        before, outcome = self.tables(), self.qvault("job", "skip", job.name, expect=(0, 2))
        if outcome.status:
            self.counts["refusals"] += 1
            assert "sets `history`" in outcome.text and self.tables() == before
        return not outcome.status

    def change_by_hand(self):
        """Going back must be refused, or else leave the change where it is."""
        tables = [t.name for t in self.pipeline.tables if t.shape and SHAPES[t.shape].keeps_rows]
        if not tables or self.history == 2:
            return
        self.marked.add(table := self.random.choice(tables))
        self.sql(f"UPDATE {table} SET note = 'by hand'")
        marks = f"SELECT count(*) FROM {table} WHERE note = 'by hand'"
        before, refusals = self.sql(marks), self.counts["refusals"]
        if self.random.random() < 0.3:
            self.next_day()
        self.deliver(day := self.some_day(), again=True)
        self.go_back(day, "run", "--stale", may_die=False)
        assert self.counts["refusals"] > refusals or self.sql(marks) == before

    def alter(self):
        tables = [t.name for t in self.pipeline.tables if t.shape and SHAPES[t.shape].alterable]
        if tables:
            number = len(self.altered) + 2
            column = f"extra_{number} INT DEFAULT 7"
            self.altered.append(f"ALTER TABLE {self.random.choice(tables)} ADD COLUMN {column}")
            self.project.write(f"setup/{number:03}.sql", self.altered[-1])
            if self.random.random() < 0.5 or self.history == 2 or self.marked:
                self.next_day()
            self.deliver(day := self.some_day(), again=True)
            self.go_back(day, "run", "--stale")

    def rename(self):
        """A job and the batches get new names, or two batches become one, before a correction."""
        pipeline, job = self.pipeline, self.random.choice(self.pipeline.jobs)
        old, job.name = job.name, f"{job.name}x"
        next(self.project.root.glob(f"jobs/{old}.*")).unlink()
        for each in pipeline.jobs:
            if each.settings.get("after") == old:
                each.settings["after"] = job.name
            self.write(each)
        self.batch_names = self.random.sample(["one", "two", "three"], 2)
        if pipeline.layout == "two batches" and self.random.random() < 0.5:
            pipeline.layout = "daily"
        self.configure()
        self.told.append(f"# {old} is renamed, and the batches are {self.batch_names}")
        assert "Nothing to do" in self.qvault("run").text
        self.correct()

    def maybe_reverse(self, before):
        if self.random.random() < 0.3 and self.tables() != before:
            after = self.tables()
            self.qvault("undo", "--last")
            assert self.tables() == before
            if self.random.random() < 0.5:
                self.qvault("undo", "--last")
                assert self.tables() == after
            self.go_back(1, "run", "--stale", may_die=False)

    # The user's hands

    def some_day(self):
        return self.random.randint(1, self.days) if self.pipeline.dated else self.days

    def open_day(self):
        if self.days == LAST_DAY:
            return False
        self.days += 1
        self.deliver(self.days)
        self.configure()
        return True

    def configure(self):
        one, two = self.batch_names
        batch = {"calendar": {"every": "day", "start": date(1), "end": date(self.days)}}
        if self.pipeline.layout == "contexts":
            batch["context"] = {"region": self.pipeline.regions}
        batches = {one: batch if self.pipeline.dated else {}}
        if self.pipeline.layout == "two batches":
            batches = {one: batch | {"groups": ["early"]}, two: {**batch, "groups": ["late"]}}
        defaults = {"history": self.history} if self.history else {}
        self.project.configure(
            batches=json.loads(json.dumps(batches)), defaults=defaults, **self.site.settings
        )

    def deliver(self, day, *, again=False):
        pipeline, random = self.pipeline, self.random
        files = [(table, region) for table in pipeline.loads for region in pipeline.regions]
        for table, region in [random.choice(files)] if again else files:
            rows = self.files[table, day, region] = [
                (
                    date(day),
                    region or "all",
                    random.randint(1, 4),
                    random.choice(["a", "b", None]),
                    random.randint(1, 999),
                    date(max(1, day + random.choice([0, 0, 0, -1, 1]))),
                )
                for _ in range(random.randint(2, 3))
            ]
            lines = ["d,region,id,g,v,due", *(",".join(str(v or "") for v in r) for r in rows)]
            name = "_".join(filter(None, [table, pipeline.dated and date(day), region]))
            self.project.write(f"in/{name}.csv", "\n".join(lines) + "\n")
            self.told += [f"# {name}.csv is corrected"] * again

    def write(self, job):
        if job.command:
            self.project.yaml_job(job.name, command=list(job.command), **job.settings)
            return
        self.project.job(job.name, ";\n".join(job.texts) + ";\n", **job.settings)

    def rewrite(self, job, day):
        """The edit makes no difference to earlier dates, so one text serves the plain loop."""
        today = "{{ business_date }}" if self.pipeline.dated else "(SELECT max(d) FROM raw.a)"
        factor = self.random.randint(2, 9)
        job.factor = f"CASE WHEN {today} >= DATE '{date(day)}' THEN {factor} ELSE {job.factor} END"
        self.write(job)
        self.told.append(f"# {job.name} is edited from {date(day)}")

    def sql(self, text):
        self.told.append(f"# {text}")
        with self.site.real() as connection:
            cursor = connection.execute(text)
            return cursor.fetchall() if cursor.description else []

    def qvault(self, *arguments, expect=(0,)):
        outcome = self.project.cli(*arguments)
        self.told.append(f"$ qvault {' '.join(arguments)}\n{outcome.text}[exit {outcome.status}]")
        self.counts["commands"] += 1
        assert outcome.status in expect, f"qvault {arguments[0]} ended with {outcome.status}"
        return outcome

    def go_back(self, day, *arguments, may_die=True):
        """Gives the command, and the way on if the rules refuse it. False unless it ran plainly."""
        ways = {}
        if self.marked:
            ways["--discard-changes"] = self.marked
        if self.history == 2 and day <= self.days - 2:
            ways["--rebuild"] = self.pipeline.probes
        if not ways and may_die and self.random.random() < self.kills:
            self.kill(arguments)
            return False
        before = self.tables() if ways else None
        outcome = self.qvault(*arguments, expect=(0, 2, 3) if ways else (0,))
        if outcome.status:
            self.counts["refusals"] += 1
            way = next(way for way in ways if way in outcome.text)
            assert any(table in outcome.text for table in ways[way])
            assert outcome.status == 3 or self.tables() == before
            self.qvault(*arguments, way)
        return not outcome.status

    def kill(self, arguments):
        nth = int(self.random.expovariate(1 / 8))
        self.told.append(f"$ qvault {' '.join(arguments)}\n[to be killed at moment {nth}]")
        if in_a_process(die_at_commit, self.project.root, arguments, nth, self.site.postgres):
            self.counts["kills"] += 1
            failed = {(job, date(day)) for job, day, _ in self.statuses("FAILED")}
            skipped = (*arguments[2:3], arguments[-1] if self.pipeline.dated else date(self.days))
            if arguments[0] != "job" or skipped in failed:
                again = arguments[0] == "job" or {"--changed", "--stale"} & {*arguments}
                self.qvault(*(arguments if again else ["run"]))

    # What must hold

    def cells(self):
        """The status of each job, day and region."""
        found = {}
        for row in self.project.status():
            day = int((row["business_date"] or date(self.days))[-2:])
            for job, status in row["jobs"].items():
                found[job, day, row["context"].get("region")] = status
        return found

    def statuses(self, wanted):
        return {cell for cell, status in self.cells().items() if status == wanted}

    def tables(self):
        with self.site.looking() as connection:
            return read(connection, self.pipeline.probes)

    def check(self):
        """No work is left, and none has gone missing but for a skip."""
        edited = any("is edited from" in each for each in self.told)
        if (edited or len(self.pipeline.regions) > 1) and "STALE work remains" in self.told[-1]:
            # Unforeseen by its readers, a context that was half done at a checkpoint goes back too,
            # and a file is brought forward again by SQL that has been edited since.
            self.counts["restated twice"] += 1
            self.qvault("run", "--stale")
        cells = self.cells()
        for (job, day, _), status in cells.items():
            assert status == "SUCCESS" or (status == "MISSED" and day in self.skipped), (
                job,
                day,
                status,
            )
        self.compare(cells)

    def compare(self, cells, to_refill=frozenset()):
        """`to_refill` had run, and owe only bringing an overwritten table forward after an undo."""
        self.counts["comparisons"] += 1
        # A table that an undo fills again with edited SQL leaves its readers STALE, rows and all.
        done = {cell for cell in cells if cells[cell] in ("SUCCESS", "STALE")} | to_refill
        behind = {re.sub(r".*/|_\d+x*$", "", job) for job, _, _ in to_refill}
        got, wanted = self.tables(), self.plain_loop(done if self.pipeline.dated else None)
        # A view that an undo leaves behind has no rows of its own.
        views = {table.name for table in self.pipeline.tables if table.shape == "view"}
        for table in sorted((got.keys() - views) | wanted.keys()):
            if table.partition(".")[2].removesuffix("_2") in behind:
                continue
            have, want = (
                Counter(" ".join(value for _, value in row) for row in side.get(table, ()))
                for side in (got, wanted)
            )
            assert have == want, f"{table} has {[*(have - want)]} and lacks {[*(want - have)]}"

    def plain_loop(self, done):
        pipeline = self.pipeline

        def runs(*cell):
            return cell not in self.left_out if done is None else cell in done

        script = [*pipeline.setup, *self.altered, "CREATE SCHEMA raw"]
        script += [f"CREATE TABLE {table} ({RAW_COLUMNS})" for table in pipeline.loads]
        for day in range(1, self.days + 1):
            today = f"DATE '{date(day)}'"
            for region in pipeline.regions:
                for table, mode in pipeline.loads.items():
                    if runs(f"early/{table[4:]}", day, region):
                        rows = (str((*row, date(day))) for row in self.files[table, day, region])
                        script += [f"DELETE FROM {table}"] * (mode == "replace")
                        values = ", ".join(rows).replace("None", "NULL")
                        script.append(f"INSERT INTO {table} VALUES {values}")
                script += [
                    text.replace("{{ business_date }}", today).replace(
                        "{{ context.region }}", f"'{region}'"
                    )
                    for job in pipeline.jobs
                    if runs(job.name, day, region)
                    for text in job.texts
                    if "w.trips" not in text
                ]
        with self.site.bare() as connection:
            for text in script:
                connection.execute(text.replace("'passed_", f"'{self.project.root}/loop_"))
            return read(connection, pipeline.probes)

    def transcript(self):
        pipeline = self.pipeline
        jobs = (f"-- {job.name} {job.settings}\n" + ";\n".join(job.texts) for job in pipeline.jobs)
        shapes = [table.shape for table in pipeline.tables if table.shape]
        heading = f"{pipeline.layout}, history {self.history}, {pipeline.loads}, {shapes}"
        return "\n".join([heading, *jobs, *self.told])


def tell(seed, root, server=None, **options):
    story = Story(seed, root, OnPostgres(server) if server else OnDuckDB(root), **options)
    try:
        return story.tell()
    except Exception as error:
        error.add_note(story.transcript())
        raise
    finally:
        if server:
            server.drop_databases()


def main(first, how_many, warehouse="duckdb"):
    totals = Counter()
    with ExitStack() as stack:
        server = stack.enter_context(postgres_server()) if warehouse == "postgres" else None
        for seed in range(int(first), int(first) + int(how_many)):
            began = time.monotonic()
            with tempfile.TemporaryDirectory() as folder:
                try:
                    totals += tell(seed, Path(folder), server, joins=warehouse == "joins")
                except Exception as error:
                    totals["failed stories"] += 1
                    heading = error.__notes__[0].partition("\n")[0]
                    print(f"FAILED {seed}: {heading}: {error!r:.200}\n{traceback.format_exc()}")
            totals["stories"] += 1
            print(f"told {seed} in {time.monotonic() - began:.1f}s: {dict(totals)}", flush=True)
    return bool(totals["failed stories"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
