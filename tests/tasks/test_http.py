"""What the HTTP tasks put on the wire: the URL's bytes, the parameters and the content type."""

import pytest
from aiohttp import web

from support.receiver import Receiver
from support.site import task

SIGNED = "/b/a%2Fb%3A%7e%2b,c=1?X-Credential=key%2F20260301%2Fs3&sig=a%2Bb%3D%3a&when=10%3A00&flag"
TOKEN = "s3cret/ +é"


@pytest.fixture(scope="module")
def site(module_site):
    module_site.secret("TOKEN", TOKEN)
    with module_site.serving():
        yield module_site


class Wire(Receiver):
    """Notes each request's target as it came, before anything decodes it."""

    def __init__(self):
        super().__init__()
        self.targets = []
        self.answer = lambda received: web.Response(text="ok")

    async def _handle(self, request):
        self.targets.append(request.raw_path)
        return await super()._handle(request)


@pytest.fixture
def wire():
    with Wire() as server:
        yield server


def request(id, uri, **properties):
    return task(id, "core.http.Request", uri=uri, **properties)


def test_a_signed_url_keeps_its_bytes_in_every_task_and_beside_params(site, wire):
    done = site.play(
        request("plain", wire.url + SIGNED),
        request("printed", "{{ inputs.url }}"),
        task("download", "core.http.Download", uri=wire.url + SIGNED),
        task("slack", "slack.notifications.SlackIncomingWebhook", url=wire.url + SIGNED, messageText="hi"),
        request("params", wire.url + SIGNED + "#part", params={"more": "a&b"}),
        inputs=[{"id": "url", "type": "STRING", "defaults": wire.url + SIGNED}],
    )
    assert done.state == "SUCCESS", done
    assert wire.targets == [SIGNED] * 4 + [SIGNED + "&more=a%26b"]


def test_redirects_keep_the_bytes_of_each_location_and_credentials_stay_with_their_server(site, wire):
    with Wire() as other:
        locations = iter(["next%3A/é x?a=%2F", "last%7e", other.url + SIGNED])
        wire.answer = lambda received: web.Response(status=302, headers={"Location": next(locations)})
        options = {"auth": {"type": "BEARER", "token": "t"}}
        done = site.play(task("get", "core.http.Download", uri=f"{wire.url}/a%3Ab/c", options=options))

    assert done.state == "SUCCESS", done
    assert wire.targets == ["/a%3Ab/c", "/a%3Ab/next%3A/%C3%A9%20x?a=%2F", "/a%3Ab/next%3A/last%7e"]
    assert other.targets == [SIGNED]
    assert "Authorization" not in other.requests[0].headers


def test_what_no_url_may_hold_is_encoded(site, wire):
    targets = {
        "": "/",
        "?a=1": "/?a=1",
        "/my café/100%?q=é [1]|%zz%2F": "/my%20caf%C3%A9/100%25?q=%C3%A9%20%5B1%5D%7C%25zz%2F",
        "/a/../b/./c": "/b/c",
        "//a//b": "//a//b",
    }
    done = site.play(*(request(f"r{n}", wire.url + given) for n, given in enumerate(targets)))
    assert done.state == "SUCCESS", done
    assert wire.targets == list(targets.values())


def test_a_list_in_params_repeats_the_key_and_the_output_uri_has_the_params_but_no_secret(site, wire):
    secret = "{{ secret('TOKEN') }}"
    done = site.play(
        request("list", f"{wire.url}/?a=1", params={"id": [1, "{{ 'b' }}"], "none": [], "text": '["x"]'}),
        request("secret", wire.url.replace("//", "//ada:pw@") + f"/{secret}", params={"key": secret}),
    )
    assert wire.targets[0] == "/?a=1&id=1&id=b&text=%5B%22x%22%5D"
    assert done.outputs["list"]["uri"] == wire.url + wire.targets[0]
    assert done.outputs["secret"]["uri"] == wire.url.replace("//", "//ada:******@") + "/******?key=******"
    assert wire.requests[1].headers["Authorization"] == "Basic YWRhOnB3"


def test_a_request_without_a_body_has_no_content_type_unless_one_is_given(site, wire):
    site.play(
        request("post", wire.url, method="POST"),
        request("put", wire.url, method="PUT"),
        request("stated", wire.url, method="POST", contentType="text/plain"),
        request("header", wire.url, method="POST", headers={"content-type": "text/csv"}),
        request("body", wire.url, method="POST", body="{}"),
    )
    types = [one.headers.get("Content-Type") for one in wire.requests]
    assert types == [None, None, "text/plain", "text/csv", "application/json"]


def test_slack_also_has_its_older_type_name(site, wire):
    site.play(task("slack", "notifications.slack.SlackIncomingWebhook", url=wire.url, messageText="hi"))
    assert [one.json for one in wire.requests] == [{"text": "hi"}]
