"""Loads from a bucket or an SFTP server follow the rules for local files."""

import sys
from contextlib import nullcontext
from functools import cache
from unittest.mock import Mock

import pytest

from tests.loads.stores import SECRET, s3_server, sftp_server
from tests.projects import ran
from vault_engine.catalog.load_urls import remote_url
from vault_engine.common.errors import JobError
from vault_engine.loads.remote import clients
from vault_engine.loads.remote.stores import RemoteStore


@pytest.fixture(scope="module")
def new_bucket():
    with s3_server() as new, pytest.MonkeyPatch.context() as patch:
        from botocore import session

        # Each client would read and parse the description of S3's API again.
        patch.setattr(session, "create_loader", cache(session.create_loader))
        yield new


@pytest.fixture
def s3(new_bucket):
    return new_bucket()


@pytest.fixture
def sftp(tmp_path):
    with sftp_server(tmp_path) as served:
        yield served


@pytest.fixture(params=["s3", "sftp"])
def store(request):
    return request.getfixturevalue(request.param)


def load_from(project, store, path, **settings):
    settings = {"storage_options": store.options, "target": "raw.t", **settings}
    project.yaml_job("load", load=f"{store.url}/{path}", **settings)


def stored_text(project):
    files = (file for file in project.root.rglob("*") if file.is_file())
    return b"".join(f.read_bytes() for f in files if f.suffix != ".yaml").decode("latin-1")


def test_it_waits_for_files_and_fetches_only_what_has_changed(project, store):
    project.daily(2)
    load_from(project, store, "in/{{ business_date:%Y/%d }}/*.csv", mode="by_date")
    store.put("in/2013/01/a.csv", "n\n1\n")
    store.put("in/2013/01/b.csv", "n\n2\n")
    store.put("in/2013/01/.c.csv", "n\n99\n")
    assert f"{store.url}/in/2013/02/*.csv" in project.cli("run", expect=3).text
    store.put("in/2013/02/a.csv", "n\n3\n")
    project.cli("run", expect=0)
    assert sorted(store.downloads) == ["in/2013/01/a.csv", "in/2013/01/b.csv", "in/2013/02/a.csv"]
    store.put("in/2013/01/b.csv", "n\n7\n")
    assert project.jobs("2013-01-01") == {"load": "STALE"}
    project.cli("run", "--stale", expect=0)
    assert project.column("select n from raw.t order by n") == [1, 3, 7]
    assert SECRET not in stored_text(project)


def test_append_takes_each_file_once_and_errors_name_the_url(project, s3):
    load_from(project, s3, "*.csv", mode="append")
    s3.put("a.csv", "n\n1\n")
    project.run()
    s3.put("b.csv", "n\n2\nx\n")
    assert f"{s3.url}/b.csv:3: Column `n` holds `x`" in project.cli("run", expect=1).out
    s3.put("b.csv", "n\n2\n")
    project.run()
    assert project.column("select n from raw.t order by n") == [1, 2]
    assert s3.downloads == ["a.csv", "b.csv", "b.csv"]


def test_the_same_object_sent_again_is_no_news(project, s3):
    project.daily(1)
    load_from(project, s3, "{{ business_date }}.csv", done_file=f"{s3.url}/done")
    s3.put("2013-01-01.csv", "n\n1\n")
    assert ran(project.run()) == []
    s3.put("done", "")
    project.run()
    s3.put("2013-01-01.csv", "n\n1\n")
    assert project.jobs("2013-01-01") == {"load": "SUCCESS"}


def test_one_listing_serves_every_date_and_question(project, sftp, monkeypatch):
    project.daily(9)
    load_from(project, sftp, "{{ business_date }}.csv", mode="by_date")
    listings, real = [], RemoteStore.listing
    monkeypatch.setattr(RemoteStore, "listing", lambda *a: listings.append(a[1]) or real(*a))
    with project.vault() as vault:
        for _ in range(3):
            with vault.planning.look():
                pass
    assert listings == ["*.csv"]


def test_a_file_that_a_command_delivers_is_seen_in_the_same_run(project, sftp):
    project.daily(1)
    sftp.put("a.csv", "n\n1\n")
    sftp.put("next", "n\n22\n")
    project.yaml_job("send", command=["mv", str(sftp.folder / "next"), str(sftp.folder / "a.csv")])
    load_from(project, sftp, "a.csv", after="send")
    project.cli("run", expect=0)
    assert project.column("select n from raw.t") == [22]


def test_a_dropped_download_leaves_the_table_as_it_was(project, sftp):
    load_from(project, sftp, "a.csv")
    sftp.put("a.csv", "n\n1\n")
    project.run()
    sftp.put("a.csv", "n\n" + "2\n" * 50_000)
    sftp.drops_after = 40_000
    assert "again" in project.cli("run", expect=1).out
    assert project.column("select n from raw.t") == [1]
    sftp.drops_after = None
    project.cli("run", expect=0)
    assert project.column("select count(*) from raw.t") == [50_000]


@pytest.mark.parametrize("dated", [True, False])
def test_a_refused_login_fails_even_a_load_that_has_its_file(project, sftp, dated):
    if dated:
        project.daily(1)
    sftp.put("a.csv", "n\n1\n")
    url = sftp.url.replace("feed@", "feed:${FEED_WORD}@")
    options = {"known_hosts": sftp.options["known_hosts"]}
    project.yaml_job("load", load=f"{url}/a.csv", target="raw.t", storage_options=options)
    assert "FEED_WORD is not set" in project.cli("run", expect=1).out
    project.write(".env", f"FEED_WORD={SECRET}")
    project.cli("run", expect=0)
    if dated:
        project.daily(2)
    project.write(".env", "FEED_WORD=another-word")
    said = project.cli("run", expect=1).out
    assert "Authentication failed" in said and "Check the credentials" in said
    project.write(".env", f"FEED_WORD={SECRET}")
    project.cli("run", expect=0)
    assert project.column("select n from raw.t") == [1]


def test_a_password_in_the_url_is_never_kept(project, sftp):
    sftp.put("a.csv", "n\n1\n")
    url = sftp.url.replace("feed@", f"feed:{SECRET}@")
    options = {"known_hosts": sftp.options["known_hosts"]}
    project.yaml_job("load", load=f"{url}/a.csv", target="raw.t", storage_options=options)
    said = "".join(project.cli(*w.split(), expect=0).text for w in ("run", "plan", "log --sql"))
    assert f"{sftp.url}/a.csv" in said
    assert SECRET not in said + stored_text(project)


def test_host_keys_are_checked(project, sftp, tmp_path, monkeypatch):
    import paramiko

    monkeypatch.setenv("HOME", str(tmp_path))
    sftp.put("a.csv", "n\n1\n")
    load_from(project, sftp, "a.csv", storage_options={"password": SECRET})
    assert f"add this line there: {sftp.known_host.strip()}" in project.run().failures[0].note
    known, other = tmp_path / ".ssh" / "known_hosts", paramiko.ECDSAKey.generate()
    known.parent.mkdir()
    known.write_text(f"{sftp.known_host.rpartition(' ')[0]} {other.get_base64()}\n")
    assert "and not the one in" in project.run().failures[0].note
    assert sftp.downloads == []
    known.write_text(sftp.known_host)
    assert ran(project.run()) == ["load"]


@pytest.mark.parametrize("path", ["a.csv", "in/*.csv", "in/**/*.csv"])
def test_a_bucket_that_is_not_there_is_an_error_and_no_wait(project, s3, path):
    s3.url += "x"
    load_from(project, s3, path)
    assert "bucket does not exist" in project.cli("run", expect=1).out


def absent(cause=None):
    error = FileNotFoundError("feed")
    error.__cause__ = cause and Exception(cause)
    return error


@pytest.mark.parametrize(
    ("scheme", "about_bucket", "its_files", "is_missing"),
    [
        ("az", absent("The specified container does not exist."), [], True),
        ("az", absent("The specified resource does not exist."), [], False),
        ("az", PermissionError(), [], False),
        ("gs", absent(), absent(), True),
        ("gs", absent(), [], False),
    ],
)
def test_a_missing_bucket_is_told_from_a_late_file(scheme, about_bucket, its_files, is_missing):
    files = Mock(info=Mock(side_effect=[absent(), about_bucket]), ls=Mock(side_effect=[its_files]))
    store = RemoteStore(files, remote_url(f"{scheme}://feed/a.csv"))
    with pytest.raises(JobError, match="feed does not exist") if is_missing else nullcontext():
        assert store.listing("a.csv") == {}


def test_a_missing_extra_is_named(project, s3, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    load_from(project, s3, "a.csv")
    assert "pip install '.[s3]'" in project.cli("run", expect=1).out


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("ftp://host/a.csv", "cannot be loaded from ftp://"),
        ("s3://bucket", "Write s3://BUCKET/PATH"),
        ("s3://me:hidden/word@bucket/a.csv", "put secrets in `storage_options`"),
        ("sftp://{{ event.payload.host }}/a.csv", "A payload may not choose"),
        ("s3://${NO_SUCH_BUCKET}/a.csv", "NO_SUCH_BUCKET is not set"),
    ],
)
def test_wrong_urls(project, url, said):
    project.yaml_job("load", load=url, target="raw.t")
    problems = project.cli("validate", expect=2).err
    assert said in problems and "hidden" not in problems


def test_no_client_is_set_to_ask_the_machine_for_credentials(s3, tmp_path, monkeypatch):
    def providers(options):
        chain = clients.s3_options(options)["session"].get_component("credential_provider")
        return [provider.METHOD for provider in chain.providers]

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
    assert "iam-role" not in providers({})
    assert "iam-role" in providers({"instance_role": True})
    assert clients.gcs_options({}) == {"token": "anon"}
    assert clients.azure_options({}) == {"anon": True}
