"""Reads the web pages without a browser."""

import base64
import urllib.error
import urllib.request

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
