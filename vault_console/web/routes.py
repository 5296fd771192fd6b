"""The console's addresses, and what every request passes on the way to one."""

import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from fastapi import FastAPI
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.staticfiles import StaticFiles

from vault_console.api.replies import error_reply
from vault_console.web import (
    access,
    actions,
    deadline_pages,
    editor_pages,
    hub_actions,
    hub_pages,
    job_pages,
    load_files,
    pages,
    restating,
    sign_in,
    table_page,
    trials,
)
from vault_console.web.access import Need
from vault_console.web.dagster_links import DagsterLinks
from vault_console.web.lookout import Lookout
from vault_console.web.rendering import link
from vault_console.web.slow_answers import SlowAnswers
from vault_console.web.visit import Fields, Visit
from vault_engine.access.callers import local_operator
from vault_engine.app.access import record
from vault_engine.app.agreement import AgreementWatch
from vault_engine.app.vault import Vault
from vault_engine.common.errors import ProjectError, Refusal, VaultError
from vault_engine.common.refusals import (
    Forbidden,
    MalformedRequest,
    RequestTooLarge,
    Unauthenticated,
)

LARGEST_FORM = 500_000

Handler = Callable[[Visit], Response]

PAGES: dict[str, tuple[Handler, Need]] = {
    "/": (pages.tonight, Need.VIEWER),
    "/batches": (pages.batches, Need.VIEWER),
    "/batch": (pages.batch, Need.VIEWER),
    "/edit": (editor_pages.editor, Need.OPERATOR),
    "/run": (pages.run, Need.VIEWER),
    "/preview": (restating.preview, Need.VIEWER),
    "/restate": (restating.restate, Need.VIEWER),
    "/request": (restating.request, Need.VIEWER),
    "/file": (load_files.files, Need.OPERATOR),
    "/try": (trials.changes, Need.VIEWER),
    "/trial": (trials.trial, Need.OPERATOR),
    "/deadlines": (deadline_pages.deadlines, Need.VIEWER),
    "/deadline": (deadline_pages.deadline, Need.VIEWER),
    "/what-if": (deadline_pages.what_if, Need.VIEWER),
    "/jobs": (job_pages.jobs, Need.VIEWER),
    "/job": (job_pages.job, Need.VIEWER),
    "/table": (table_page.table, Need.VIEWER),
    "/job-health": (job_pages.job_health, Need.VIEWER),
    "/events": (hub_pages.events, Need.VIEWER),
    "/event": (hub_pages.event, Need.VIEWER),
    "/hub": (hub_pages.hub, Need.VIEWER),
    "/topic": (hub_pages.topic, Need.VIEWER),
    "/subscription": (hub_pages.subscription, Need.VIEWER),
    "/audit": (hub_pages.audit_log, Need.VIEWER),
    "/portal": (hub_pages.portal, Need.NOTHING),
    "/login": (sign_in.login_page, Need.NOTHING),
}

ACTIONS: dict[str, tuple[Handler, Need]] = {
    "/edit": (editor_pages.edit, Need.OPERATOR),
    "/do/run": (restating.confirm, Need.OPERATOR),
    "/do/run-cancel": (actions.cancel, Need.OPERATOR),
    "/do/batch-init": (actions.initialise, Need.OPERATOR),
    "/do/batch-stop": (actions.stop, Need.OPERATOR),
    "/do/job-switch": (actions.switch, Need.OPERATOR),
    "/do/job-skip": (actions.skip, Need.OPERATOR),
    "/do/job-resolve": (actions.resolve, Need.OPERATOR),
    "/do/job-prioritize": (actions.prioritize, Need.OPERATOR),
    "/do/area": (actions.pause, Need.OPERATOR),
    "/do/file-download": (load_files.download, Need.OPERATOR),
    "/do/file-replace": (load_files.replace, Need.OPERATOR),
    "/do/file-put-back": (load_files.put_back, Need.OPERATOR),
    "/do/try": (trials.start, Need.OPERATOR),
    "/do/try-stop": (trials.stop, Need.OPERATOR),
    "/do/flag": (hub_actions.flag, Need.OPERATOR),
    "/do/event-retry": (hub_actions.retry_event, Need.OPERATOR),
    "/do/replay": (hub_actions.replay, Need.OPERATOR),
    "/do/hand-over": (hub_actions.hand_over, Need.OPERATOR),
    "/do/client-revoke": (hub_actions.revoke, Need.OPERATOR),
    "/do/request-client": (hub_actions.request_client, Need.NOTHING),
    "/do/request-topic": (hub_actions.request_topic, Need.TEAM),
    "/do/request-subscription": (hub_actions.request_subscription, Need.TEAM),
    "/do/decide": (hub_actions.decide, Need.TEAM),
    "/do/login": (sign_in.login, Need.NOTHING),
    "/do/logout": (sign_in.logout, Need.NOTHING),
}

_NEEDS_SOUND_PROJECT = {
    restating.preview,
    restating.confirm,
    load_files.replace,
    load_files.put_back,
    trials.start,
    actions.initialise,
    actions.switch,
    actions.skip,
    actions.resolve,
    hub_actions.retry_event,
}
"""These would act on definitions that are no longer the project's."""

_logger = logging.getLogger("qvault")


def add_console(app: FastAPI, vault: Callable[[], Vault], host: str) -> None:
    console = Console(vault, lambda: app.state.sites.home.last_sound, host)
    app.state.slow_answers, app.state.trials = SlowAnswers(), trials.Trials()
    app.state.lookout = console.lookout
    outer = app.router.lifespan_context

    @asynccontextmanager
    async def lifespan(served: Any) -> AsyncIterator[None]:
        async with outer(served):
            try:
                yield
            finally:
                await run_in_threadpool(app.state.trials.close)
                await run_in_threadpool(console.lookout.close)

    app.router.lifespan_context = lifespan
    for method, routes in (("GET", PAGES), ("POST", ACTIONS)):
        for path, route in routes.items():
            app.add_route(path, console.endpoint(*route), [method], include_in_schema=False)
    app.mount("/assets", StaticFiles(directory=Path(__file__).with_name("assets")))


class Console:
    def __init__(
        self, vault: Callable[[], Vault], last_sound: Callable[[], Vault | None], host: str
    ) -> None:
        self._vault, self._last_sound, self._host = vault, last_sound, host
        self._agreement = AgreementWatch()
        self._dagster = DagsterLinks(os.environ.get("QVAULT_DAGSTER_URL", ""))
        self.lookout = Lookout(vault)

    def endpoint(self, handler: Handler, need: Need) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            if form := request.headers.get("x-form"):
                # The body is a file, which its handler reads once the sender has been admitted.
                return await run_in_threadpool(self._answer, request, form.encode(), handler, need)
            body = bytearray()
            try:
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > LARGEST_FORM:
                        break
            except ClientDisconnect:
                return Response(status_code=400)
            return await run_in_threadpool(self._answer, request, bytes(body), handler, need)

        return respond

    def _answer(self, request: Request, body: bytes, handler: Handler, need: Need) -> Response:
        visit = Visit(request, self.lookout, self._dagster)
        try:
            self._admit(visit, body)
            if visit.caller and visit.caller.role is None and handler is pages.tonight:
                return visit.done("", "/portal")
            access.check_need(visit.caller, need)
            if visit.caller and visit.caller.role and handler not in _NEEDS_SOUND_PROJECT:
                self._look_for_trouble(visit)
            return handler(visit)
        except VaultError as error:
            return _refused(visit, error)
        except Exception as error:
            _logger.exception("The console failed on %s", request.url.path)
            message = f"Query Vault itself failed ({type(error).__name__}). See the server's log."
            return visit.page("problem", 500, message=message, back=visit.back)

    def _look_for_trouble(self, visit: Visit) -> None:
        """A broken project is shown as it last was, so that its runs can be watched and stopped."""
        try:
            visit.vault.catalog.require_valid()
        except ProjectError as error:
            if sound := self._last_sound():
                visit.vault, visit.project_problems = sound, error.problems
        else:
            if visit.request.method == "GET":
                visit.disagreement = self._agreement.disagreement(visit.vault)

    def _admit(self, visit: Visit, body: bytes) -> None:
        request = visit.request
        visit.needs_login = access.needs_login(request, self._host)
        if not visit.needs_login:
            access.check_host(request)
        access.check_origin(request)
        posted = request.method == "POST"
        visit.fields = _form(body) if posted else Fields(request.query_params)
        if posted:
            access.check_form_token(visit.fields.text("token"), visit.visitor)
        visit.vault = self._vault()
        visit.caller = sign_in.signed_in(visit) if visit.needs_login else local_operator("console")


def _form(body: bytes) -> Fields:
    if len(body) > LARGEST_FORM:
        raise RequestTooLarge(f"The form is larger than {LARGEST_FORM:,} bytes.", "Shorten it.")
    try:
        return Fields(dict(parse_qsl(body.decode(), errors="strict", max_num_fields=10_000)))
    except ValueError:
        raise MalformedRequest(
            "The form cannot be read.", "Send it from the console's own page."
        ) from None


def _refused(visit: Visit, error: VaultError) -> Response:
    request, caller, message = visit.request, visit.caller, str(error)
    if isinstance(error, Unauthenticated) and request.method != "POST":
        wanted = f"{request.url.path}?{request.url.query}".rstrip("?")
        return visit.done("", link("/login", back=None if wanted == "/" else wanted))
    if isinstance(error, Forbidden) and caller and request.method == "POST":
        with suppress(VaultError):
            record(visit.vault, caller.name, "access.denied", f"POST {request.url.path}")
    problems = error.problems if isinstance(error, ProjectError) else []
    if not isinstance(error, Refusal) and not (caller and caller.role):
        message, problems = "The console cannot answer now. Its operator can see why.", []
    status = error_reply(error).status_code
    return visit.page("problem", status, message=message, problems=problems, back=visit.back)
