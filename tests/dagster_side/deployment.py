"""A project under Dagster in this process, with the test playing the daemon."""

import threading
import time
from uuid import uuid4

import dagster as dg
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.execution.api import execute_run
from dagster._core.storage.partition_status_cache import get_and_update_asset_status_cache_value

from tests.projects import wait_until
from vault_assets import build_definitions
from vault_assets.asking import RANGE_TAGS

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
REQUESTING = ("flags", "events", "messages", "files", "catch_up")


def key(name):
    return dg.AssetKey(name.replace("/", ".").split("."))


def failure(result):
    return result.failure_data_for_node("query_vault").user_failure_data.description


class Deployment:
    def __init__(self, project, instance, **options):
        self.project, self.instance, self.cursors = project, instance, {}
        self.definitions = build_definitions(project.root, clock=project.clock, **options)
        dg.Definitions.validate_loadable(self.definitions)
        self.graph = self.definitions.resolve_asset_graph()

    def materialize(self, *tables, date=None, span=None, tags=None, **options):
        job = self.definitions.resolve_implicit_global_asset_job_def()
        return job.execute_in_process(
            QUIET,
            self.instance,
            partition_key=date,
            raise_on_error=False,
            asset_selection=list(map(key, tables)) or None,
            tags=dict(zip(RANGE_TAGS, span, strict=True)) if span else tags,
            **options,
        )

    def re_execute(self, parent, tags):
        job = self.definitions.resolve_implicit_global_asset_job_def()
        run = self.instance.create_run_for_job(
            job,
            run_config=QUIET,
            tags={**parent.tags, **tags},
            parent_run_id=parent.run_id,
            root_run_id=parent.run_id,
        )
        in_process = job.with_executor_def(dg.in_process_executor)
        return execute_run(InMemoryJob(in_process), run, self.instance)

    def tick(self, name="catch_up"):
        """A run request, or the reason for which there is none."""
        context = dg.build_sensor_context(
            self.instance, self.cursors.get(name), definitions=self.definitions
        )
        with context:
            tick = self.definitions.resolve_sensor_def(f"qvault_{name}").evaluate_tick(context)
        self.cursors[name] = tick.cursor
        assert len(tick.run_requests) + bool(tick.skip_message) == 1
        return tick.skip_message or tick.run_requests[0]

    def request(self, name="catch_up"):
        request = self.tick(name)
        assert isinstance(request, dg.RunRequest), request
        return request

    def execute(self, request):
        job = self.definitions.resolve_job_def(request.job_name).get_subset(
            asset_selection=set(request.asset_selection),
            asset_check_selection=set(request.asset_check_keys),
        )
        return job.execute_in_process(QUIET, self.instance, raise_on_error=False, tags=request.tags)

    def catch_up(self, name="catch_up"):
        return self.execute(self.request(name))

    def enqueue(self, request, status=dg.DagsterRunStatus.NOT_STARTED):
        """The run that the daemon would create, before any process has taken it."""
        run = dg.DagsterRun(request.job_name, str(uuid4()), tags=request.tags, status=status)
        return self.instance.add_run(run)

    def terminate_when(self, condition):
        """Starts a thread that presses Terminate on the latest run, unless that has ended."""

        def terminate():
            wait_until(condition)
            if not (run := self.instance.get_runs(limit=1)[0]).is_finished:
                self.instance.report_run_canceling(run)

        (operator := threading.Thread(target=terminate)).start()
        return operator

    def observed(self, table, partition=None):
        """The metadata of the latest observation."""
        wanted = dg.AssetRecordsFilter(key(table), asset_partitions=partition and [partition])
        (record,) = self.instance.fetch_observations(wanted, 1).records
        return {name: value.value for name, value in record.asset_observation.metadata.items()}

    def materializations(self, table):
        records = self.instance.fetch_materializations(key(table), 1000, ascending=True).records
        return [record.asset_materialization for record in records]

    def grid(self, table):
        """The colour of each partition that has one, as Dagster's pages compute it."""
        partitions = self.graph.get(key(table)).partitions_def
        cache = get_and_update_asset_status_cache_value(self.instance, key(table), partitions)
        if cache is None:
            return {}
        subsets = {
            "green": cache.deserialize_materialized_partition_subsets(partitions),
            "red": cache.deserialize_failed_partition_subsets(partitions),
            "running": cache.deserialize_in_progress_partition_subsets(partitions),
        }
        return {p: colour for colour, found in subsets.items() for p in found.get_partition_keys()}

    def assert_grid_agrees_with_status(self):
        colours = {"SUCCESS": "green", "SKIPPED": "green", "STALE": "green", "FAILED": "red"}
        rows = self.project.status()
        for job in rows[0]["jobs"]:
            expected = {row["business_date"]: colours.get(row["jobs"][job]) for row in rows}
            table = job if "/" in job else f"main.{job}"
            shown, wanted = (
                self.grid(table),
                {day: colour for day, colour in expected.items() if colour},
            )
            assert shown == wanted, (job, shown, rows)

    def wait(self, seconds):
        """Move the engine's clock on."""
        later = time.gmtime(self.project.clock() + seconds + 1)
        self.project.set_time(time.strftime("%Y-%m-%dT%H:%M:%S+00:00", later))


def is_running(project, job="slow", date=None):
    time.sleep(0.25)  # Each look reads the whole project.
    return project.jobs(date)[job] == "RUNNING"


def by_date(table, select="SELECT {{ business_date }} AS d"):
    return (
        f"DELETE FROM {table} WHERE d = {{{{ business_date }}}};\nINSERT INTO {table} {select};\n"
    )


def chain(project, days=3, fails_on=None, **first_job):
    """The by-date tables s.a, s.b and s.c, each read by the next. s.b may fail on one date."""
    project.daily(days)
    tables = "".join(f"CREATE TABLE s.{name} (d DATE);" for name in "abc")
    project.write("setup/tables.sql", f"CREATE SCHEMA s; {tables}")
    project.job("s/a", by_date("s.a"), **first_job)
    break_middle(project, fails_on)
    project.job("s/c", by_date("s.c", "SELECT d FROM s.b WHERE d = {{ business_date }}"))


def break_middle(project, date, *, hangs=False, **settings):
    value = f"if(d = '{date}', error('bad day'), d)" if date and not hangs else "d"
    select = f"SELECT {value} FROM s.a WHERE d = {{{{ business_date }}}}"
    pause = f"if({{{{ business_date }}}} = '{date}', 1000000, 0)"
    endless = f" AND (SELECT count(sleep_ms({pause}))) >= 0"
    project.job("s/b", by_date("s.b", select + endless * hangs), **settings)
