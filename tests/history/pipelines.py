"""Composes pipelines at random from everyday SQL. It knows nothing of how the engine sorts them.

Every table has the same columns, so that any job can read any table. In a statement, `$t` is the
job's table, `$rows` a query for its input, `$keyed` the same with one row for each id, `$day` the
business date, and `$mine` a further condition that keeps to the context.
"""

from dataclasses import dataclass, field
from string import Template

COLUMNS = "d DATE, region VARCHAR, id INT, g VARCHAR, v BIGINT, due DATE, note VARCHAR"
NAMES = "d, region, id, g, v, due"
FILE_COLUMNS = {"id": "integer", "g": "varchar", "v": "bigint", "due": "date"}

ADD = f"INSERT INTO $t ({NAMES}) SELECT $day, $region, id, g, v, due FROM ($rows) s"
CLEAR_DAY = "DELETE FROM $t WHERE d = $day $mine"
ADD_MISSING = (
    f"INSERT INTO $t ({NAMES}) SELECT $day, $region, id, g, $start, due FROM ($keyed) s "
    "WHERE NOT EXISTS (SELECT 1 FROM $t h WHERE h.id = s.id $mine $open)"
)
MERGE_INSERT = (
    f"WHEN NOT MATCHED THEN INSERT ({NAMES}) VALUES ($day, $region, s.id, s.g, s.v, s.due)"
)
AS_TABLE = "SELECT $day AS d, $region AS region, id, g, v, due FROM ($rows) s"


def missing(start="v", also=""):
    return Template(ADD_MISSING).safe_substitute(start=start, open=also)


def twin(statement):
    return statement.replace("$t ", "${t}_2 ")


@dataclass(frozen=True)
class Shape:
    jobs: list[list[str]]
    setup: tuple[str, ...] = (f"CREATE TABLE $t ({COLUMNS})",)
    probes: dict[str, str] = field(default_factory=dict)
    """Further tables, and those that have generated keys: the query by which each is compared."""
    keeps_rows: bool = False
    """No statement deletes a row, so a mark made on one by hand must last."""
    in_contexts: bool = True
    alterable: bool = True


TWO = (f"CREATE TABLE $t ({COLUMNS})", f"CREATE TABLE ${{t}}_2 ({COLUMNS})")
SECOND = {"${t}_2": "SELECT * FROM ${t}_2"}
TYPE_2 = (f"CREATE TABLE $t ({COLUMNS}, valid_to DATE)",)
OWN_TABLE = {"setup": (), "in_contexts": False, "alterable": False}

SHAPES = {
    "append": Shape([[ADD]], keeps_rows=True),
    "append twice": Shape([[ADD, f"{ADD} WHERE id > 1"]], keeps_rows=True),
    "delete and insert": Shape([[CLEAR_DAY, ADD]]),
    "in a transaction": Shape([["BEGIN", CLEAR_DAY, ADD, "COMMIT"]]),
    "delete, insert, update": Shape(
        [[CLEAR_DAY, ADD, "UPDATE $t SET v = v + 1 WHERE d = $day $mine"]]
    ),
    "update of every date": Shape([[CLEAR_DAY, ADD, "UPDATE $t SET v = v + 1 WHERE id = 1 $mine"]]),
    "late facts": Shape([[CLEAR_DAY, ADD.replace("SELECT $day", "SELECT least(due, $day)")]]),
    "early facts": Shape([[CLEAR_DAY, ADD.replace("SELECT $day", "SELECT due")]]),
    "sliding window": Shape(
        [
            [
                "DELETE FROM $t WHERE d >= $day - 1 $mine",
                ADD.replace("SELECT $day", "SELECT due") + " WHERE due >= $day - 1",
            ]
        ]
    ),
    "retention": Shape([[CLEAR_DAY, ADD, "DELETE FROM $t WHERE d < $day - 1 $mine"]]),
    "delete by key": Shape([["DELETE FROM $t WHERE id IN (SELECT id FROM ($rows) s) $mine", ADD]]),
    "empty and fill": Shape([["DELETE FROM $t WHERE TRUE $mine", ADD]]),
    "truncate": Shape([["TRUNCATE $t", ADD]], in_contexts=False),
    "drop and create": Shape(
        [["DROP TABLE IF EXISTS $t", f"CREATE TABLE $t AS {AS_TABLE}"]], **OWN_TABLE
    ),
    "create if missing": Shape(
        [[f"CREATE TABLE IF NOT EXISTS $t ({COLUMNS})", ADD]], setup=(), alterable=False
    ),
    "swap": Shape(
        [
            [
                f"CREATE TABLE ${{t}}_new AS {AS_TABLE}",
                "DROP TABLE IF EXISTS $t",
                "ALTER TABLE ${t}_new RENAME TO $bare",
            ]
        ],
        **OWN_TABLE,
    ),
    "merge": Shape(
        [
            [
                "MERGE INTO $t t USING ($keyed) s ON t.id = s.id $mine "
                f"WHEN MATCHED THEN UPDATE SET v = s.v, g = s.g {MERGE_INSERT}"
            ]
        ],
        keeps_rows=True,
    ),
    "merge on a null key": Shape(
        [
            [
                "MERGE INTO $t t USING ($keyed) s ON t.id = s.id AND t.g = s.g $mine "
                f"WHEN MATCHED THEN UPDATE SET v = s.v {MERGE_INSERT}"
            ]
        ],
        keeps_rows=True,
    ),
    "merge of duplicate keys": Shape(
        [[f"MERGE INTO $t t USING ($rows) s ON t.id = s.id $mine {MERGE_INSERT}"]], keeps_rows=True
    ),
    "merge that deletes": Shape(
        [
            [
                "MERGE INTO $t t USING ($keyed) s ON t.id = s.id $mine "
                "WHEN MATCHED AND s.v % 3 = 0 THEN DELETE "
                f"WHEN MATCHED THEN UPDATE SET v = t.v + s.v {MERGE_INSERT}"
            ]
        ]
    ),
    "upsert": Shape(
        [
            [
                ADD.replace("$rows", "$keyed")
                + " ON CONFLICT (region, id) DO UPDATE SET v = excluded.v"
            ]
        ],
        setup=(f"CREATE TABLE $t ({COLUMNS}, PRIMARY KEY (region, id))",),
        keeps_rows=True,
    ),
    "balance": Shape(
        [[missing("0"), "UPDATE $t t SET v = t.v + s.v FROM ($keyed) s WHERE t.id = s.id $mine"]],
        keeps_rows=True,
    ),
    "type 2": Shape(
        [
            [
                "UPDATE $t t SET valid_to = $day FROM ($keyed) s "
                "WHERE t.id = s.id AND t.valid_to IS NULL AND t.v <> s.v $mine",
                missing(also="AND h.valid_to IS NULL"),
            ]
        ],
        TYPE_2,
        keeps_rows=True,
    ),
    "type 2 by merge": Shape(
        [
            [
                "MERGE INTO $t t USING ($keyed) s ON t.id = s.id AND t.valid_to IS NULL $mine "
                "WHEN MATCHED AND t.v <> s.v THEN UPDATE SET valid_to = $day",
                missing(also="AND h.valid_to IS NULL"),
            ]
        ],
        TYPE_2,
        keeps_rows=True,
    ),
    "type 2 by a temporary table": Shape(
        [
            [
                "CREATE TEMP TABLE changed AS SELECT * FROM ($keyed) s WHERE NOT EXISTS (SELECT 1 "
                "FROM $t h WHERE h.id = s.id AND h.v = s.v AND h.valid_to IS NULL $mine)",
                "UPDATE $t SET valid_to = $day "
                "WHERE valid_to IS NULL AND id IN (SELECT id FROM changed) $mine",
                ADD.replace("($rows)", "changed"),
                "DROP TABLE changed",
            ]
        ],
        TYPE_2,
        keeps_rows=True,
    ),
    "running total": Shape(
        [
            [
                CLEAR_DAY,
                f"INSERT INTO $t ({NAMES}) SELECT $day, $region, id, min(g), sum(v), min(due) FROM "
                "(SELECT id, g, v, due FROM $t WHERE d = $day - 1 $mine UNION ALL $rows) s "
                "GROUP BY id",
            ]
        ]
    ),
    "window": Shape(
        [[CLEAR_DAY, ADD.replace("g, v, due FROM", "g, sum(v) OVER (ORDER BY due), due FROM")]]
    ),
    "sequence": Shape(
        [
            [missing()],
            [
                twin(CLEAR_DAY),
                "INSERT INTO ${t}_2 (d, region, sk, v) SELECT $day, $region, t.sk, s.v "
                "FROM ($rows) s JOIN $t t ON t.id = s.id $mine",
            ],
        ],
        (
            "CREATE SEQUENCE ${t}_keys",
            f"CREATE TABLE $t ({COLUMNS}, sk BIGINT DEFAULT nextval('${{t}}_keys'))",
            f"CREATE TABLE ${{t}}_2 ({COLUMNS}, sk BIGINT)",
        ),
        {
            "$t": f"SELECT {NAMES} FROM $t",
            "${t}_2": "SELECT f.d, f.region, t.id, f.v FROM ${t}_2 f LEFT JOIN $t t USING (sk)",
        },
        keeps_rows=True,
    ),
    "foreign key": Shape(
        [
            [missing()],
            [twin(CLEAR_DAY), twin(ADD) + " WHERE id IN (SELECT id FROM $t WHERE TRUE $mine)"],
        ],
        (
            f"CREATE TABLE $t ({COLUMNS}, PRIMARY KEY (region, id))",
            f"CREATE TABLE ${{t}}_2 ({COLUMNS}, "
            "FOREIGN KEY (region, id) REFERENCES $t (region, id))",
        ),
        SECOND,
        alterable=False,
    ),
    "two jobs append": Shape([[ADD], [f"{ADD} WHERE id < 3"]], keeps_rows=True),
    "one clears, one adds": Shape([[CLEAR_DAY, ADD], [f"{ADD} WHERE id < 3"]]),
    "one empties, one adds": Shape([["DELETE FROM $t WHERE TRUE $mine", ADD], [ADD]]),
    "one adds, one updates": Shape(
        [[missing()], ["UPDATE $t SET v = v * 2 % 1000 WHERE id > 1 $mine"]], keeps_rows=True
    ),
    "each its own rows": Shape(
        [
            [f"{CLEAR_DAY} AND id < 3", f"{ADD} WHERE id < 3"],
            [f"{CLEAR_DAY} AND id >= 3", f"{ADD} WHERE id >= 3"],
        ]
    ),
    "two targets": Shape([[missing(), twin(CLEAR_DAY), twin(ADD)]], TWO, SECOND, keeps_rows=True),
    "summary and log": Shape([["DELETE FROM $t WHERE TRUE $mine", ADD, twin(ADD)]], TWO, SECOND),
    "temporary table": Shape(
        [
            [
                "CREATE TEMP TABLE staged AS $rows",
                CLEAR_DAY,
                ADD.replace("($rows)", "staged"),
                "DROP TABLE staged",
            ]
        ]
    ),
    "work table": Shape(
        [
            [
                "CREATE TABLE ${t}_work AS $rows",
                ADD.replace("($rows)", "${t}_work"),
                "DROP TABLE ${t}_work",
            ]
        ],
        in_contexts=False,
        keeps_rows=True,
    ),
    "view": Shape([[f"CREATE OR REPLACE VIEW $t AS {AS_TABLE}"]], **OWN_TABLE),
    "alter": Shape(
        [
            [
                ADD,
                "ALTER TABLE $t ADD COLUMN IF NOT EXISTS nights INT",
                "UPDATE $t SET nights = coalesce(nights, 0) + 1 WHERE TRUE $mine",
            ]
        ],
        alterable=False,
    ),
    "feedback": Shape(
        [
            [
                "DELETE FROM $t WHERE TRUE $mine",
                f"{ADD} WHERE v % 5 NOT IN (SELECT v % 5 FROM ${{t}}_2 WHERE TRUE $mine)",
            ],
            [
                f"INSERT INTO ${{t}}_2 ({NAMES}) SELECT {NAMES} FROM $t WHERE id < 3 $mine",
            ],
        ],
        TWO,
        SECOND,
    ),
}

SEND = "COPY ($rows) TO 'passed_$bare.parquet'"
COPY_FILE = "COPY (FROM 'passed_$bare.parquet') TO 'passed_${bare}_2.parquet'"
"""What a command does, as the plain loop runs it."""


def take(name):
    return ADD.replace("($rows)", f"'passed_{name}.parquet'")


JOINED = {
    "by a file": Shape([[SEND], [CLEAR_DAY, take("$bare")]]),
    "by a file, to append": Shape([[SEND], [take("$bare")]], keeps_rows=True),
    "by a file, beside a table": Shape([[twin(ADD), SEND], [take("$bare")]], TWO, SECOND),
    "by a command and order": Shape([[SEND], [COPY_FILE], [take("${bare}_2")]]),
    "by a command and after": Shape([[SEND], [COPY_FILE], [CLEAR_DAY, take("${bare}_2")]]),
}
"""Jobs that no table joins. Only pipelines that are made with `joins` have them."""
SHAPES |= JOINED

FILTERS = ["$d = $day"] * 3 + ["$d <= $day", "$d BETWEEN $day - 1 AND $day", "$d = $day - 1"]
FILTERS += ["TRUE", "TRUE", "due = $day", "due <= $day"]


@dataclass
class Table:
    name: str
    dated_by: str | None = "d"
    has_region: bool = True
    shape: str = ""


@dataclass
class Job:
    name: str
    statements: list[str]
    settings: dict
    factor: str = "1"
    """Stands for `$factor` in its statements. An edit changes it."""
    command: tuple[str, ...] = ()

    def __post_init__(self):
        self.label = self.name
        """Its name in w.trips, which a rename leaves alone."""

    @property
    def texts(self):
        return [statement.replace("$factor", self.factor) for statement in self.statements]


class Pipeline:
    """`loads` has each file's mode by its table. `jobs` are in the order of a plain loop."""

    def __init__(self, random, *, postgres=False, joins=False):
        self.random, self.postgres, self.joins = random, postgres, joins
        layouts = ["daily"] * 5 + ["contexts", "contexts", "two batches", "no calendar"]
        self.layout = random.choice(layouts)
        self.dated = self.layout != "no calendar"
        self.regions = ["east", "west"] if self.layout == "contexts" else [None]
        self.loads, self.tables, self.jobs, self.probes = {}, [], [], {}
        self.setup = ["CREATE SCHEMA w", "CREATE TABLE w.trips (job VARCHAR, d DATE, word VARCHAR)"]
        for name in ["raw.a", "raw.b"][: random.choice([1, 1, 2]) if self.dated else 1]:
            self._add_load(name)
        count = random.choice([1, 2, 2, 3])
        for number in range(count):
            late = self.layout == "two batches" and number >= count // 2
            self._add_shape(f"t{number}", "late" if late else "early")

    def _add_load(self, name):
        modes = ["replace", "replace", "by_date", "append"] if self.dated else ["replace"]
        mode = self.loads[name] = self.random.choice(modes)
        in_contexts = self.layout == "contexts"
        dated_by = {"by_date": "business_date", "append": "d"}.get(mode)
        self.tables.append(Table(name, dated_by, in_contexts))
        if not (in_contexts and mode == "replace"):
            # Which context is the last to have its turn at a shared table is left open.
            self.probes[name] = f"SELECT d, region, id, g, v, due FROM {name}"

    def _add_shape(self, bare, group):
        joined = self.joins and self.dated and self.random.random() < 0.6
        kinds = [name for name in SHAPES if (name in JOINED) == joined and self._allows(name)]
        kind = self.random.choice(kinds)
        shape, name = SHAPES[kind], f"w.{bare}"
        day = "{{ business_date }}" if self.dated else "(SELECT max(d) FROM raw.a)"
        in_contexts = self.layout == "contexts"
        values = {
            "t": name,
            "bare": bare,
            "day": day,
            "region": "{{ context.region }}" if in_contexts else "CAST('all' AS VARCHAR)",
            "mine": "AND region = {{ context.region }}" if in_contexts else "",
        }

        def fill(text, **more):
            return Template(Template(text).safe_substitute(more)).safe_substitute(values)

        for number, statements in enumerate(shape.jobs):
            rows = self._rows()
            keyed = "SELECT id, min(g) AS g, max(v) AS v, min(due) AS due "
            keyed += f"FROM ({rows}) r GROUP BY id"
            job = Job(f"{group}/{bare}_{number}", [], self._settings(kind, name, number))
            job.statements = [fill(each, rows=rows, keyed=keyed) for each in statements]
            if statements == [COPY_FILE]:
                # The engine must not see the paths, which would join the jobs by themselves.
                job.command = ("sh", "-c", f"cp passed_{bare}.parquet passed_{bare}_2.parquet")
            else:
                self._add_trip(job, day)
            # A job without an `order` would come before the first of its shape, which has one.
            follows = number and "order" in self.jobs[-1].settings
            if kind.endswith("order") or (self.joins and self.random.random() < 0.3) or follows:
                job.settings["order"] = len(self.jobs)
            if (kind.endswith("after") and number) or self._follows_by_chance():
                job.settings["after"] = self.jobs[-1].name
            self.jobs.append(job)
        self.setup += map(fill, shape.setup)
        self.probes[name] = f"SELECT * FROM {name}"
        self.probes |= {fill(table): fill(query) for table, query in shape.probes.items()}
        self.tables.append(Table(name, shape=kind))

    def _follows_by_chance(self):
        return self.joins and self.dated and self.jobs and self.random.random() < 0.2

    def _allows(self, kind):
        if self.layout == "contexts" and not SHAPES[kind].in_contexts:
            return False
        # PostgreSQL does not drop a table that a view uses.
        dropped = any(table.shape in ("drop and create", "swap") for table in self.tables)
        return not (kind == "view" and (not self.dated or (self.postgres and dropped)))

    def _settings(self, kind, table, number):
        settings = {}
        if kind == "feedback" and number == 0:
            settings["sources"] = {f"{table}_2": "ignore"}
        if kind != "in a transaction" and kind not in JOINED and self.random.random() < 0.1:
            settings["atomic"] = True
        return settings

    def _add_trip(self, job, day):
        """A way to make the job fail from outside: a statement, or a blocking check."""
        where = f"FROM w.trips WHERE job = '{job.name}' AND d = {day}"
        if self.dated and self.random.random() < 0.2:
            job.settings["checks"] = [
                {"name": "trip", "sql": f"SELECT 1 {where}", "blocking": True}
            ]
        else:
            place = self.random.randint(1, len(job.statements))
            job.statements.insert(place, f"SELECT CAST(word AS INT) {where}")

    def _rows(self):
        first = self.random.choice(self.tables[-2:])
        if self.random.random() < 0.6:
            return f"SELECT id, g, v * $factor % 1000 AS v, due {self._from(first)}"
        other = f"SELECT id AS k, sum(v) AS more {self._from(self.random.choice(self.tables))}"
        return (
            "SELECT id, g, CAST((v * $factor + coalesce(more, 0)) % 1000 AS BIGINT) AS v, due "
            f"FROM (SELECT id, g, v, due {self._from(first)}) a "
            f"LEFT JOIN ({other} GROUP BY id) b ON id = k"
        )

    def _from(self, table):
        test = self.random.choice(FILTERS) if table.dated_by else "TRUE"
        test = Template(test).safe_substitute(d=table.dated_by)
        where = "" if test == "TRUE" and not table.has_region else f"WHERE {test} $mine"
        return f"FROM {table.name} {where}"
