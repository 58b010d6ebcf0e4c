import os
from typing import Annotated

import pytest
from pydantic import AfterValidator

from assetd.model.errors import BadInput
from assetd.model.fields import Model
from assetd.model.problems import validate
from assetd.stores.address import StoreOptions, parse_url
from assetd.stores.failures import MissingObject, ObjectExists, StoreError
from assetd.stores.store import Store
from support.postgres import run
from support.s3 import SECRET
from support.waiting import free_port


class Place(Model):
    url: Annotated[str, AfterValidator(parse_url)] = "s3://drop"
    options: StoreOptions = {}


def listed(store, directory=""):
    async def names():
        return sorted([one.name async for page in store.pages(directory) for one in page])

    return run(names())


def test_a_name_reaches_the_server_as_it_is_written(bucket):
    store = Store(f"{bucket.url}/a b/%41/", bucket.options)

    etag = run(store.put("é #?%20.csv", b"x"))

    assert bucket.keys() == ["a b/%41/é #?%20.csv"]
    assert listed(store) == ["é #?%20.csv"]
    assert run(store.find("é #?%20.csv"))[:3] == ("é #?%20.csv", 1, etag)
    run(store.delete(["é #?%20.csv"]))
    assert (bucket.keys(), run(store.find("é #?%20.csv"))) == ([], None)


def test_a_file_of_several_parts_comes_back_the_same(bucket, tmp_path):
    store, content = Store(bucket.url, bucket.options), os.urandom(20 * 2**20)
    (tmp_path / "out").write_bytes(content)

    run(store.upload("large", tmp_path / "out"))

    assert run(store.download("large", tmp_path / "in")).size == len(content)
    assert (tmp_path / "in").read_bytes() == content


@pytest.mark.parametrize("local", [False, True])
def test_create_does_not_overwrite_and_a_failed_download_leaves_no_file(bucket, tmp_path, local):
    store = Store((tmp_path / "a b").as_uri()) if local else Store(bucket.url, bucket.options)
    run(store.put("one", b"first", create=True))

    with pytest.raises(ObjectExists):
        run(store.put("one", b"second", create=True))
    with pytest.raises(MissingObject, match="/two: there is no such object"):
        run(store.download("two", tmp_path / "two"))

    assert run(store.find("one")).size == 5
    assert not (tmp_path / "two").exists()


@pytest.mark.parametrize(
    ("url", "options", "cause"),
    [
        ("s3://mistyped", {}, "s3://mistyped/.*the bucket does not exist"),
        (None, {"accessKeyId": "other"}, "does not know this access key id"),
        (None, {"secretAccessKey": SECRET + "x"}, "the secret key is not that of this access key id"),
        (None, {"endpoint": f"http://127.0.0.1:{free_port()}"}, r"no answer from http://127.0.0.1:\d+: Connection ref"),
    ],
    ids=["bucket", "key", "secret", "endpoint"],
)
def test_what_is_wrong_is_named_in_one_line_without_the_secret(bucket, url, options, cause):
    store = Store(url or bucket.url, bucket.options | options)

    for work in (lambda: listed(store), lambda: run(store.put("one", b"x"))):
        with pytest.raises(StoreError, match=cause) as raised:
            work()
        assert SECRET not in str(raised.value)
        assert "\n" not in str(raised.value)


def test_missing_credentials_and_an_unknown_option_are_named(bucket):
    with pytest.raises(StoreError, match="found no credentials"):
        listed(Store(bucket.url, {"endpoint": bucket.options["endpoint"]}))
    with pytest.raises(BadInput, match="secretKey is no option"):
        listed(Store(bucket.url, bucket.options | {"secretKey": "x"}))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"url": "s3://key:hunter2/x@drop/"}, "takes no credentials"),
        ({"url": "az://drop/?sv=1&sig=hunter2"}, "takes no signature"),
        ({"url": "https://drop.example.com/"}, "Use s3://"),
        ({"url": "s3:///prices"}, "names no bucket"),
        ({"url": "file://srv/drop"}, "three slashes"),
        ({"url": "s3://drop/a/../b"}, "cannot be an object's name"),
        ({"options": {"endpoint": "127.0.0.1:8333"}}, "options.endpoint: .* must begin with http"),
        ({"options": {"endpoint": "http://key:hunter2@127.0.0.1"}}, "options.endpoint: must be a plain URL"),
        ({"options": {"secretAccessKey": "hunter2\nhunter2"}}, "options.secretAccessKey: holds a line break"),
    ],
)
def test_a_bad_url_or_option_is_refused_and_its_secret_is_not_quoted(given, message):
    with pytest.raises(BadInput, match=message) as raised:
        validate(Place, given)

    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("key", ["sources", "storage"])
def test_validate_names_an_unknown_option_in_the_config(site, key):
    place = {"url": "s3://drop/", "options": {"endpoint": f"http://127.0.0.1:{free_port()}", "secretKey": "hunter2"}}
    site.configure(**{key: [place | {"asset": "prices"}] if key == "sources" else place})

    said = site.cli("validate", status=2).stderr

    assert "secretKey is no option for s3://drop" in said
    assert "hunter2" not in said
