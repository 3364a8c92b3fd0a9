"""The same behaviour from a local folder and from each cloud."""

import random
from pathlib import Path

import pytest
from support.peers.clouds import cloud_location
from support.peers.strict_s3 import GOOGLE_TOKEN, StrictS3

from pglake.errors import LakeError, SqlState
from pglake.storage import Storage
from pglake.storage.local import LocalStore


@pytest.fixture(params=["file", "s3", "gs", "gs with HMAC keys", "az", "abfss"])
def place(request, tmp_path):
    storage = Storage()
    if request.param == "file":
        return storage, f"file://{tmp_path}"
    location, options = cloud_location(request, request.param)
    storage.credentials.set(location, options)
    return storage, location


def test_bytes_go_in_and_come_out(place):
    storage, location = place
    url = f"{location}/a/b/c"
    storage.put(url, b"old")
    old = storage.stat(url)
    storage.put(url, b"0123456789")
    assert old.etag != storage.stat(url).etag == next(storage.list(location)).etag
    assert (storage.get(url), storage.get_range(url, 2, 5)) == (b"0123456789", b"234")
    assert storage.size(url) == 10
    storage.delete([f"{location}/never", url, f"{location}/nor this"])
    with pytest.raises(LakeError) as raised:
        storage.get(url)
    assert raised.value.sqlstate == SqlState.UNDEFINED_FILE


def test_hadoops_older_name_for_azure_is_taken(request):
    storage, (location, options) = Storage(), cloud_location(request, "wasbs")
    storage.credentials.set(location, options)
    storage.put(f"{location}/a", b"x")
    assert [entry[:2] for entry in storage.list(location)] == [(f"{location}/a", 1)]


def test_a_large_file_is_uploaded(place, tmp_path):
    storage, location = place
    content = random.Random(0).randbytes(1 << 20) * 17
    (tmp_path / "source").write_bytes(content)
    storage.upload(f"{location}/large", tmp_path / "source")
    assert b"".join(storage.chunks(f"{location}/large")) == content


def test_a_listing_stays_within_its_folder(place):
    storage, location = place
    for name in ("t/1", "t/deep/2", "t2/3"):
        storage.put(f"{location}/{name}", b"xy")
    listed = sorted(entry[:2] for entry in storage.list(f"{location}/t"))
    assert listed == [(f"{location}/t/1", 2), (f"{location}/t/deep/2", 2)]
    assert list(storage.list(f"{location}/none")) == []


def test_a_key_with_an_empty_part_is_like_any_other_on_azure(request):
    storage, (location, options) = Storage(), cloud_location(request, "az")
    storage.credentials.set(location, options)
    urls = [f"{location}/{name}" for name in ("/a", "b", "c//d é%20")]
    for url in urls:
        storage.put(url, url.encode())
    assert list(storage.list(location)) == [storage.stat(url) for url in urls]
    assert [storage.get(url).decode() for url in urls] == urls
    assert storage.get_range(urls[0], 0, 2) == b"az"
    with pytest.raises(LakeError, match="not a valid object name"):
        storage.get(f"{location}//../b")
    storage.delete([*urls, f"{location}//never"])
    with pytest.raises(LakeError, match="no such object"):
        storage.get(urls[0])


def test_such_a_key_on_google_is_reached_with_a_token():
    with StrictS3() as store:
        store.objects = {"t//x": b"x", "t/y": b"y"}
        storage, options = Storage(), {"endpoint": store.server.url, "token": GOOGLE_TOKEN}
        storage.credentials.set("gs://strict", options)
        assert [storage.get(entry.url) for entry in storage.list("gs://strict/t")] == [b"x", b"y"]


def test_odd_names_are_taken_literally(minio, tmp_path):
    storage, bucket = Storage(), minio.location()
    names = sorted(["a b", "a%20b", "a%2Fb=c/d", "100%", "a+b", "é😀", "a#b?c", "[*]{~}^|", "a'&<"])
    for location in (bucket, f"file://{tmp_path}"):
        urls = [f"{location}/{name}" for name in names]
        for url in urls:
            storage.put(url, url.encode())
        assert [storage.get(url).decode() for url in urls] == urls
        assert sorted(entry.url for entry in storage.list(location)) == urls
    assert sorted(minio.urls(bucket)) == [f"{bucket}/{name}" for name in names]
    assert all((tmp_path / name).exists() for name in names)
    storage.delete(minio.urls(bucket))
    assert minio.urls(bucket) == []


@pytest.mark.parametrize(
    "url",
    [
        "relative/path",
        "file://host/path",
        "ftp://x/y",
        "s3:///key",
        "s3://a@b/c",
        "abfss://c@host/key",
    ],
)
def test_an_unsupported_url_is_refused(url):
    with pytest.raises(LakeError, match="not a supported location"):
        Storage().get(url)


def test_a_missing_bucket_is_named(minio):
    with pytest.raises(LakeError, match="the bucket does not exist"):
        Storage().put("s3://no-such-bucket/key", b"")


def test_wrong_credentials_are_not_repeated(minio, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrongsecret")
    for action in (Storage().get, lambda url: list(Storage().list(url))):
        with pytest.raises(LakeError, match="denied access") as raised:
            action(f"{minio.location()}/key")
        assert "wrongsecret" not in str(vars(raised.value))
        assert "testkey" not in str(vars(raised.value))


def test_credentials_come_from_a_profile(minio, monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("BOTO_CONFIG", str(tmp_path / "boto"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    url = f"{minio.location()}/key"
    with pytest.raises(LakeError, match="no credentials"):
        Storage().put(url, b"x")
    profile = "[default]\naws_access_key_id=testkey\naws_secret_access_key=testsecret\n"
    (tmp_path / "credentials").write_text(profile)
    Storage().put(url, b"x")
    assert minio.urls(url) == [url]


def test_a_store_that_is_down_says_so(minio):
    minio.stop()
    with pytest.raises(LakeError, match="the object store cannot be reached"):
        Storage().put(f"{minio.location()}/key", b"")


def test_many_local_files_are_each_synced_and_their_folder_after_the_last(tmp_path, monkeypatch):
    synced = []

    def fsync(descriptor):
        path = Path(f"/proc/self/fd/{descriptor}").readlink()
        synced.append(
            sorted(p.name for p in path.iterdir()) if path.is_dir() else path.read_bytes()
        )

    monkeypatch.setattr("os.fsync", fsync)
    with LocalStore().putting() as put:
        put(f"file://{tmp_path}/a", b"1")
        put(f"file://{tmp_path}/b", b"2")
    assert synced in ([b"1", b"2", ["a", "b"]], [b"2", b"1", ["a", "b"]])
    with pytest.raises(LakeError), LocalStore().putting() as put:
        put(f"file://{tmp_path}/c", b"3")
        put(f"file://{tmp_path}/a/in a file", b"4")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]
