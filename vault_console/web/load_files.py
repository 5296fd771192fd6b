"""The files that a load takes for one date: to download, to replace, and to put back."""

from collections.abc import Iterator

from anyio import from_thread
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response

from vault_console.web import choices
from vault_console.web.access import HEADERS
from vault_console.web.visit import Visit
from vault_engine.app.access import record
from vault_engine.app.corrected_files import LoadedFile, loaded_files
from vault_engine.catalog.model import Job
from vault_engine.common.errors import Refusal
from vault_engine.common.refusals import NotFound, RequestTooLarge
from vault_engine.reports.console.batch_runs import BatchRunRow

LARGEST_FILE = 1_000_000_000


def files(visit: Visit) -> Response:
    job, run = _job_and_run(visit)
    with visit.runs() as runs:
        state = runs.states(run, job.name)[job.name]
    batch = visit.vault.catalog.batches[job.batch]
    return visit.page(
        "file",
        job=job,
        run=run,
        state=state,
        page=choices.page_of(loaded_files(visit.vault, job, run.key), visit.fields),
        by_itself=not run.closed_once or any(stage.rerun == "auto" for stage in batch.stages),
        zone=batch.zone,
        refresh=0,
    )


def download(visit: Visit) -> Response:
    file = _chosen(visit)
    if file.status is None:
        raise NotFound(f"{file.path} is not there.")
    record(visit.vault, visit.who.name, "file.download", file.path, job=file.job.name)
    kind = "application/octet-stream"
    return FileResponse(file.place, filename=file.place.name, media_type=kind, headers=HEADERS)


def replace(visit: Visit) -> Response:
    """The body is the file, and the form comes in a header."""
    if "x-form" not in visit.request.headers:
        raise Refusal("Sending a file needs JavaScript.", "Or copy it to the server yourself.")
    file = _chosen(visit)
    if not (vouched := bool(visit.fields.text("vouched"))):
        file.check_name(visit.fields.text("file"))
    file.replace(_body(visit.request), visit.fields.text("stamp"), visit.who.name, vouched=vouched)
    return _replaced(visit, f"{file.path} is replaced.")


def put_back(visit: Visit) -> Response:
    file = _chosen(visit)
    file.put_back(visit.fields.text("version"), visit.fields.text("stamp"), visit.who.name)
    return _replaced(visit, f"The earlier {file.path} is back.")


def _replaced(visit: Visit, notice: str) -> Response:
    visit.lookout.catch_up(visit.vault)
    return visit.done(f"{notice} Work that it makes stale is listed here.", "/restate")


def _job_and_run(visit: Visit) -> tuple[Job, BatchRunRow]:
    job = choices.job_named(visit.vault.catalog, visit.fields.text("job"))
    with visit.runs() as runs:
        return job, choices.run_named(runs, runs.catalog.batches[job.batch], visit.fields)


def _chosen(visit: Visit) -> LoadedFile:
    """A form can name only a path that the load itself would read."""
    job, run = _job_and_run(visit)
    for file in loaded_files(visit.vault, job, run.key):
        if file.path == visit.fields.text("path"):
            return file
    raise NotFound(f"{job.name} loads no such file for that date.", "Look at its files again.")


def _body(request: Request) -> Iterator[bytes]:
    stream, size = request.stream(), 0
    stated = request.headers.get("content-length", "")

    async def more() -> bytes | None:
        return await anext(stream, None)

    try:
        while (chunk := from_thread.run(more)) is not None:
            size += len(chunk)
            if max(size, int(stated[:18]) if stated.isdecimal() else 0) > LARGEST_FILE:
                raise RequestTooLarge("The file is over 1 GB.", "Copy it to the server yourself.")
            yield chunk
    except ClientDisconnect:
        raise Refusal("The file did not arrive whole.", "Send it again.") from None
