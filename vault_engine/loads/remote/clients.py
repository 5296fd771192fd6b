"""Makes the fsspec client for each kind of store.

Left alone, each cloud's client would ask the machine's metadata address for credentials. Here
it does so only if `storage_options` say so.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from vault_engine.catalog.load_urls import RemoteUrl
from vault_engine.common.errors import JobError

TIMEOUT_SECONDS = 20

Options = dict[str, Any]

_UNCACHED = {"skip_instance_cache": True, "use_listings_cache": False}
_idle_s3_clients: dict[str, Any] = {}


def s3_options(options: Options) -> Options:
    from aiobotocore.session import AioSession

    rest = dict(options)
    session = AioSession(profile=rest.pop("profile", None))
    if not rest.pop("instance_role", False):
        session.get_component("credential_provider").remove("iam-role")
    config = {"connect_timeout": TIMEOUT_SECONDS, "retries": {"total_max_attempts": 2}}
    config |= rest.pop("config_kwargs", {})
    if region := rest.pop("region_name", None) or rest.pop("region", None):
        config["region_name"] = region
    return {**rest, "session": session, "config_kwargs": config}


def gcs_options(options: Options) -> Options:
    signed_in = Path.home() / ".config" / "gcloud" / "application_default_credentials.json"
    has_file = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or signed_in.is_file()
    return {"token": "google_default" if has_file else "anon", **options}


def azure_options(options: Options) -> Options:
    """A key, token or secret counts even with `anon`, which only stops the search for others."""
    return {"anon": True, **options}


@contextmanager
def _s3(url: RemoteUrl, options: Options, root: Path) -> Iterator[Any]:
    from s3fs import S3FileSystem

    # A client is slow to make. One that has failed is not kept, as its credentials may be old.
    key = repr(options)
    files = _idle_s3_clients.pop(key, None) or S3FileSystem(**s3_options(options), **_UNCACHED)
    files.retries = 2
    yield files
    _idle_s3_clients[key] = files


@contextmanager
def _gcs(url: RemoteUrl, options: Options, root: Path) -> Iterator[Any]:
    # The default class also asks the control API about each bucket, which a reader may not do.
    from gcsfs.core import GCSFileSystem

    yield GCSFileSystem(**gcs_options(options), **_UNCACHED)


@contextmanager
def _azure(url: RemoteUrl, options: Options, root: Path) -> Iterator[Any]:
    from adlfs import AzureBlobFileSystem

    yield AzureBlobFileSystem(**azure_options(options), **_UNCACHED)


@contextmanager
def _sftp(url: RemoteUrl, options: Options, root: Path) -> Iterator[Any]:
    import paramiko
    from fsspec.implementations.sftp import SFTPFileSystem

    place, rest = urlsplit(url.root), dict(options)
    known_hosts = root / Path(rest.pop("known_hosts", "~/.ssh/known_hosts")).expanduser()
    if "key_filename" in rest:
        rest["key_filename"] = str(root / Path(rest["key_filename"]).expanduser())
    given = "password" in rest or "key_filename" in rest
    arguments = {
        "username": unquote(place.username) if place.username else None,
        "allow_agent": not given,
        "look_for_keys": not given,
        **dict.fromkeys(("timeout", "banner_timeout", "auth_timeout"), TIMEOUT_SECONDS),
        **rest,
        "port": int(place.port or rest.get("port", 22)),
    }
    if arguments.get("password") is not None:
        arguments["password"] = str(arguments["password"])

    class UnknownHost(paramiko.MissingHostKeyPolicy):
        def missing_host_key(self, client: object, hostname: str, key: paramiko.PKey) -> None:
            raise JobError(
                f"The host key of {url.root} ({key.fingerprint}) is not in {known_hosts}. If it is "
                "the right one, add this line there: "
                f"{hostname} {key.get_name()} {key.get_base64()}"
            )

    class CheckedFiles(SFTPFileSystem):  # type: ignore[misc]
        """fsspec's own takes any host key."""

        def _connect(self) -> None:
            self.client, self.ftp = client, client.open_sftp()
            self.ftp.sock.settimeout(3 * TIMEOUT_SECONDS)

    with closing(paramiko.SSHClient()) as client:
        if known_hosts.is_file():
            client.load_system_host_keys(str(known_hosts))
        client.set_missing_host_key_policy(UnknownHost())
        try:
            client.connect(place.hostname or "", **arguments)
        except paramiko.BadHostKeyException as error:
            raise JobError(
                f"The host key of {url.root} is now {error.key.fingerprint}, and not the one in "
                f"{known_hosts}. Replace it there only if the server's owner confirms the change."
            ) from None
        yield CheckedFiles(place.hostname, **_UNCACHED)


CLIENTS: dict[str, Callable[[RemoteUrl, Options, Path], AbstractContextManager[Any]]] = {
    "s3": _s3,
    "gcs": _gcs,
    "azure": _azure,
    "sftp": _sftp,
}
"""By the name of the extra."""
