"""Lists and downloads the files of one bucket or server."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from fnmatch import fnmatchcase
from glob import has_magic
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from vault_engine.catalog.load_settings import LoadSettings
from vault_engine.catalog.load_urls import SCHEMES, RemoteUrl, client_options
from vault_engine.common.errors import BadValue, JobError, MissingExtra
from vault_engine.loads.remote.clients import CLIENTS

BLOCK_BYTES = 4 << 20

_NO_BUCKET = re.compile(r"(bucket|container) does not exist|NoSuchBucket", re.IGNORECASE)
_REFUSED = re.compile(
    r"authenticat|authoriz|credential|forbidden|denied|signature|access ?key|\b40[13]\b",
    re.IGNORECASE,
)


class RemoteFile(NamedTuple):
    size: int
    modified: float
    digest: str
    """Changes with the content: it is made from the store's own tag, or else size and time."""


class RemoteStore:
    """Paths are those that follow the host in a URL."""

    def __init__(self, files: Any, url: RemoteUrl) -> None:
        self._files, self._url = files, url
        self._has_folders = url.scheme == "sftp"
        self._base = "/" if self._has_folders else f"{url.host}/"

    def listing(self, pattern: str) -> dict[str, RemoteFile]:
        """At least the files that match. Unlike fsspec's `glob`, it passes over no error."""
        found = self._found(pattern)
        if not found and self._lacks_bucket():
            raise JobError(f"{self._url.root} does not exist. Check its name in the URL.")
        return found

    def _lacks_bucket(self) -> bool:
        """The clients for Google and Azure say the same of a file and of its whole bucket."""
        kind = SCHEMES[self._url.scheme]
        try:
            if kind in ("gcs", "azure"):
                self._files.info(self._url.host)
        except FileNotFoundError as error:
            if kind == "azure":
                return bool(_NO_BUCKET.search(str(error.__cause__)))
            try:
                # Google's says so too of an empty bucket whose settings the reader may not see.
                self._files.ls(self._url.host)
            except FileNotFoundError:
                return True
        except Exception:
            return False  # A reader of files need have no right to ask about the bucket.
        return False

    def _found(self, pattern: str) -> dict[str, RemoteFile]:
        parts = pattern.split("/")
        fixed = next((at for at, part in enumerate(parts) if has_magic(part)), len(parts))
        folder = "/".join(parts[:fixed])
        if fixed == len(parts):
            return {pattern: file} if (file := self.file(pattern)) else {}
        if self._has_folders or (fixed + 1 == len(parts) and parts[-1] != "**"):
            return dict(self._walk(folder, parts[fixed:]))
        found = _unless_absent(lambda: self._files.find(self._full(folder), detail=True).values())
        return {
            entry["name"].removeprefix(self._base): _remote_file(entry)
            for entry in found
            if entry["type"] == "file"
        }

    def file(self, path: str) -> RemoteFile | None:
        entries = _unless_absent(lambda: [self._files.info(self._full(path))])
        return next((_remote_file(entry) for entry in entries if entry["type"] == "file"), None)

    def download(self, path: str, to: Path, check_cancelled: Callable[[], None]) -> None:
        with self._files.open(self._full(path), "rb") as source, to.open("wb") as copy:
            if self._has_folders:
                source.prefetch()
            while block := source.read(BLOCK_BYTES):
                check_cancelled()
                copy.write(block)

    def _walk(self, folder: str, parts: list[str]) -> Iterator[tuple[str, RemoteFile]]:
        for entry in _unless_absent(lambda: self._files.ls(self._full(folder), detail=True)):
            name = entry["name"].rstrip("/").rpartition("/")[2]
            path = f"{folder}/{name}".lstrip("/")
            if entry["type"] == "link" and (file := self.file(path)):
                yield path, file
            elif entry["type"] == "file":
                yield path, _remote_file(entry)
            elif entry["type"] == "directory" and parts[0] == "**":
                yield from self._walk(path, parts)
            elif entry["type"] == "directory" and parts[1:] and fnmatchcase(name, parts[0]):
                yield from self._walk(path, parts[1:])

    def _full(self, path: str) -> str:
        in_home = self._has_folders and path.partition("/")[0] == "~"
        return f".{path[1:]}" if in_home else self._base + path


@contextmanager
def open_store(url: RemoteUrl, load: LoadSettings, root: Path) -> Iterator[RemoteStore]:
    """Whatever goes wrong inside the block is raised as a JobError that says what to do."""
    extra = SCHEMES[url.scheme]
    try:
        with CLIENTS[extra](url, client_options(load, root), root) as files:
            yield RemoteStore(files, url)
    except JobError:
        raise
    except BadValue as error:
        raise JobError(f"{url.root} cannot be read. {error}") from None
    except ImportError as error:
        raise JobError(str(MissingExtra(f"{url.root} needs {error.name}", extra))) from None
    except Exception as error:  # Each client has errors of its own.
        said = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        if isinstance(error, PermissionError) or _REFUSED.search(said):
            fix = "Check the credentials in `storage_options`, and their rights."
        elif isinstance(error, TypeError):
            fix = "Check the names in `storage_options`."
        else:
            fix = "Check the URL and `storage_options` or, if the connection broke, run again."
        raise JobError(f"{url.root} cannot be read: {said}. {fix}") from None


def _unless_absent(ask: Callable[[], Any]) -> list[dict[str, Any]]:
    """A folder that is not there has no files yet. A bucket that is not there is a mistake."""
    try:
        return list(ask())
    except FileNotFoundError as error:
        if _NO_BUCKET.search(f"{error} {error.__cause__}"):
            raise
        return []


def _remote_file(entry: dict[str, Any]) -> RemoteFile:
    def first(*names: str) -> Any:
        return next((entry[name] for name in names if entry.get(name)), None)

    moment = first("LastModified", "last_modified", "mtime", "updated")
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    modified = moment.timestamp() if moment else 0.0
    tag = str(first("md5Hash", "crc32c", "ETag", "etag") or modified).strip('"')
    return RemoteFile(
        entry["size"], modified, xxhash.xxh3_128_hexdigest(f"{entry['size']} {tag}".encode())
    )
