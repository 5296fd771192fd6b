"""One request to the console: who makes it, what it says, and the replies that it can get."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote
from zoneinfo import ZoneInfo

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from vault_console.web.access import HEADERS, form_token
from vault_console.web.dagster_links import DagsterLinks
from vault_console.web.lookout import Lookout
from vault_console.web.rendering import templates
from vault_engine.access.callers import Caller, Role
from vault_engine.app.vault import Vault
from vault_engine.common.errors import Problem, Refusal, VaultError
from vault_engine.reports.console.batch_runs import BatchRuns, reading
from vault_engine.reports.console.situation import Situation

REFRESH_SECONDS = 5
LONGEST_NOTICE = 600


class Fields:
    """A query string or a form."""

    def __init__(self, values: Mapping[str, str]) -> None:
        if any("\0" in value for value in values.values()):
            raise Refusal("A field holds a NUL character.", "Remove it.")
        self.values = dict(values)

    def text(self, name: str) -> str:
        return self.values.get(name, "")

    def typed(self, name: str) -> str | None:
        """What a person typed, without the spaces around it."""
        return self.text(name).strip() or None

    def one_of(self, name: str, *words: str) -> str:
        if self.text(name) not in words:
            raise Refusal(f"Give `{name}` as {' or '.join(words)}.")
        return self.text(name)

    def number(self, name: str) -> int | None:
        text = self.typed(name)
        if text is not None and not (text.isdecimal() and len(text) < 16):
            raise Refusal(f"`{text:.40}` is not a whole number.", f"Give one for `{name}`.")
        return None if text is None else int(text)


class Visit:
    def __init__(self, request: Request, lookout: Lookout, dagster: DagsterLinks) -> None:
        self.request, self.lookout, self.dagster = request, lookout, dagster
        self.vault: Vault
        self.fields = Fields({})
        self.caller: Caller | None = None
        self.needs_login = True
        self.project_problems: Sequence[Problem] = ()
        self.disagreement = ""
        self._cookies: dict[str, str] = {}
        self.visitor = self.cookie("visitor") or self.new_visitor()

    @property
    def who(self) -> Caller:
        assert self.caller is not None
        return self.caller

    @cached_property
    def situation(self) -> Situation:
        return self.lookout.situation(self.vault)

    @contextmanager
    def runs(self) -> Iterator[BatchRuns]:
        catalog, situation = self.vault.catalog, self.situation
        with reading(self.vault.ledger, catalog, situation) as runs:
            yield runs

    def cookie(self, name: str) -> str:
        return unquote(self.request.cookies.get(self._cookie_name(name), ""))

    def set_cookie(self, name: str, value: str) -> None:
        """An empty value removes it."""
        self._cookies[name] = value

    def new_visitor(self) -> str:
        self.visitor = secrets.token_urlsafe(24)
        self.set_cookie("visitor", self.visitor)
        return self.visitor

    def page(self, template: str, status: int = 200, **context: Any) -> Response:
        request, role = self.request, self.caller.role if self.caller else None
        notice = "" if "x-refresh" in request.headers else self.cookie("notice")
        if notice:
            self.set_cookie("notice", "")
        theme = request.cookies.get("qvault_theme")
        shared = {
            "caller": self.caller,
            "needs_login": self.needs_login,
            "operates": role is Role.OPERATOR,
            "edits": role is Role.OPERATOR and request.app.state.edits,
            "project": self.vault.project if role else None,
            "now": self.vault.clock() if self.caller else 0,
            "zone": context.get("zone") or self.zone,
            "path": request.url.path,
            "here": f"{request.url.path}?{request.url.query}".rstrip("?"),
            "query": self.fields.values,
            "token": form_token(self.visitor),
            "nonce": secrets.token_hex(8),
            "notice": notice,
            "project_problems": self.project_problems,
            "disagreement": self.disagreement,
            "theme": theme if theme in ("light", "dark") else None,
            "refresh": REFRESH_SECONDS if request.method == "GET" else 0,
            "dagster": self.dagster if role else None,
        }
        html = templates().get_template(f"{template}.html").render(shared | context)
        return self._sealed(HTMLResponse(html, status))

    def done(self, notice: str, to: str | None = None) -> Response:
        """Back to the page that the form was on, which shows the notice once."""
        if notice:
            self.set_cookie("notice", notice.encode()[:LONGEST_NOTICE].decode(errors="ignore"))
        return self._sealed(RedirectResponse(to or self.back, 303))

    @property
    def back(self) -> str:
        """Never another site."""
        path = self.fields.text("back")
        local = path.startswith("/") and path[1:2] not in ("/", "\\") and path.isprintable()
        return path if local else "/"

    @property
    def zone(self) -> ZoneInfo:
        """That of the project's calendars, if they agree."""
        zones = set()
        with suppress(VaultError):
            batches = self.vault.catalog.batches.values() if self.caller else ()
            zones = {batch.zone for batch in batches if batch.calendar or batch.schedule}
        return zones.pop() if len(zones) == 1 else ZoneInfo("UTC")

    def _cookie_name(self, name: str) -> str:
        """Browsers share cookies between ports, where other environments may be served."""
        port = self.request.headers.get("host", "").rpartition(":")[2]
        return f"qvault_{name}_{port}" if port.isascii() and port.isdecimal() else f"qvault_{name}"

    def _sealed(self, response: Response) -> Response:
        response.headers.update(HEADERS)
        schemes = (self.request.scope["scheme"], self.request.headers.get("x-forwarded-proto"))
        for name, value in self._cookies.items():
            response.set_cookie(
                self._cookie_name(name),
                quote(value, safe=""),
                max_age=None if value else 0,
                httponly=True,
                samesite="lax",
                secure="https" in schemes,
            )
        return response
