"""vault.yaml as it is on disk, and its replacement in one step."""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from difflib import unified_diff
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from vault_engine.catalog.project import SETTINGS_FILE
from vault_engine.catalog.yaml_files import parse_yaml
from vault_engine.common.errors import BadValue, Problem, ProjectError, Refusal
from vault_engine.common.files import replacing
from vault_engine.common.refusals import Conflict
from vault_engine.common.secrets import redact
from vault_engine.common.text_files import decode_text, encoding_of


class FileChanged(Conflict):
    def __init__(self) -> None:
        super().__init__(
            f"{SETTINGS_FILE} has changed since this form was opened, so nothing was saved.",
            "The form now holds your changes on top of the new file. Look at them again.",
        )


@dataclass(frozen=True)
class SettingsFile:
    path: Path
    content: bytes
    """Empty if there is no file yet."""

    @classmethod
    def read(cls, root: Path) -> "SettingsFile":
        path = (root / SETTINGS_FILE).resolve()
        try:
            return cls(path, _content(path))
        except OSError as error:
            cause = f"{SETTINGS_FILE} cannot be read: {error.strerror}."
            raise Refusal(cause, "Check its permissions.") from error

    @property
    def version(self) -> str:
        return sha256(self.content).hexdigest()

    @cached_property
    def text(self) -> str:
        try:
            return decode_text(self.content)
        except BadValue as error:
            raise ProjectError([Problem(SETTINGS_FILE, 1, error.cause, error.fix)]) from error

    @cached_property
    def data(self) -> dict[str, Any]:
        """As written: no variable is filled in, and no environment's overrides apply."""
        problems: list[Problem] = []
        if (document := parse_yaml(self.text, SETTINGS_FILE, problems)) is None:
            raise ProjectError(problems)
        return document.data

    def difference(self, text: str) -> list[str]:
        """As `diff -u` gives it, without the files' names and without secrets."""
        old, new = (redact(each).splitlines() for each in (self.text, text))
        return list(unified_diff(old, new, lineterm=""))[2:]

    def replace(self, text: str) -> None:
        """Raises FileChanged if the file is no longer what was read."""
        try:
            if self.path.exists() and not os.access(self.path, os.W_OK):
                raise PermissionError(0, "it is read-only")
            with replacing(self.path) as draft:
                with draft.open("xb") as written:
                    self._copy_rights(draft)
                    written.write(self._encoded(text))
                    written.flush()
                    os.fsync(written.fileno())
                if _content(self.path) != self.content:
                    raise FileChanged
        except OSError as error:
            raise Refusal(
                f"{SETTINGS_FILE} cannot be written: {error.strerror}. It is as it was.",
                "The server's user must be able to write to it and to its folder.",
            ) from error

    def _copy_rights(self, draft: Path) -> None:
        if self.path.exists():
            seen = self.path.stat()
            for user in (-1, seen.st_uid):
                with suppress(PermissionError, AttributeError):
                    os.chown(draft, user, seen.st_gid)
            shutil.copymode(self.path, draft)

    def _encoded(self, text: str) -> bytes:
        """With the file's own line ends, byte order mark and, if that can hold it, encoding."""
        encoding = encoding_of(self.content) or "utf_8"
        if encoding in ("utf_16", "utf_32"):
            encoding += "_le" if self.content.startswith(b"\xff\xfe") else "_be"
        old = self.content.decode(encoding)
        ending = re.search(r"\r\n?|\n", old)
        mark = "\ufeff" if old.startswith("\ufeff") else ""
        spelled = mark + text.replace("\n", ending[0] if ending else "\n")
        with suppress(UnicodeEncodeError, BadValue):
            if decode_text(content := spelled.encode(encoding)) == text:
                return content
        return spelled.encode()


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""
