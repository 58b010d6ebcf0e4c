"""Reads the web pages without a browser."""

import base64
import html
import re
import urllib.error
import urllib.request
from collections import Counter
from contextlib import closing
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlencode, urljoin, urlsplit

MARKUP = '<script>alert("x")</script>'


def serve(site, **http):
    site.configure(http={"listen": "127.0.0.1:0", **http})
    return site.daemon().wait_for("daemon.ready")["url"]


def get(url, token=None):
    password = {"Authorization": "Basic " + base64.b64encode(f":{token}".encode()).decode()} if token else {}
    try:
        response = urllib.request.urlopen(urllib.request.Request(url, headers={"Accept": "text/html", **password}))
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode()


class Reader:
    """Asks for pages as a browser does: it keeps its cookie, and says where each form was. It follows no redirect."""

    def __init__(self, url, token=None):
        self.url, self.cookie = url, ""
        if token:
            assert self.post("/sign-in", token=token).status == 303

    def get(self, path, headers=None):
        return self._send("GET", path, None, headers or {})

    def post(self, path, headers=None, **fields):
        own = {"Origin": self.url, "Sec-Fetch-Site": "same-origin"} if headers is None else headers
        return self._send("POST", path, urlencode(fields), own | {"Content-Type": "application/x-www-form-urlencoded"})

    def crawl(self, *paths, skips=lambda path: False):
        """Gives each path that links, forms and redirects lead to from these, with its page. It only uses GET.

        Of the pages that differ only in the values of their parameters, such as a calendar's, it reads two.
        """
        queue, met, alike = list(paths), {*paths, "/sign-out"}, Counter()
        for path in queue:
            alike[kind := re.sub(r"=[^&]*", "", path)] += 1
            if alike[kind] > 2 or skips(path):
                continue
            yield path, (page := self.get(path))
            links = re.findall(r'(?:<a [^>]*href|<form [^>]*method="post" action)="([^"#]+)', page.html)
            for link in [page.leads_to] if page.status == 303 else map(html.unescape, links):
                if (found := urljoin(path, link)) not in met:
                    met.add(found)
                    queue.append(found)

    def _send(self, method, path, body, headers):
        with closing(HTTPConnection(urlsplit(self.url).netloc)) as connection:
            usual = {"Accept": "text/html", "User-Agent": "Mozilla/5.0", "Cookie": self.cookie}
            connection.request(method, path, body, usual | headers)
            response = connection.getresponse()
            self.cookie = response.headers.get("Set-Cookie", self.cookie).partition(";")[0]
            return Shown(response.status, response.headers, response.read().decode())


class Shown(NamedTuple):
    status: int
    headers: dict
    html: str

    @property
    def words(self):
        """The text of the page."""
        return " ".join(html.unescape(re.sub(r"<[^>]*>", "", self.html)).split())

    @property
    def leads_to(self):
        assert self.status == 303, self.words
        return self.headers["Location"]
