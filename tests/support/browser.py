import base64
import json
import os
import shutil
import subprocess
import urllib.error
import urllib.request

from support.waiting import free_port, wait_for

DESKTOP, PHONE = 1280, 390
TAB, ENTER = "\ue004", "\ue007"
_QUIET = ["--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


def missing_program():
    return next((name for name in ("chromium", "chromedriver") if not shutil.which(name)), None)


class Browser:
    """Headless Chromium, through WebDriver."""

    def __init__(self, profile):
        port = free_port()
        self._driver = subprocess.Popen(["chromedriver", f"--port={port}"], stdout=subprocess.DEVNULL)
        self._url = f"http://127.0.0.1:{port}"
        wait_for(self._is_up)
        arguments = ["--headless", "--disable-gpu", "--disable-quic", f"--user-data-dir={profile}", *_QUIET]
        arguments += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--window-size=1280,900"]
        arguments += ["--no-sandbox"] if os.geteuid() == 0 else []
        options = {"goog:chromeOptions": {"binary": shutil.which("chromium"), "args": arguments}}
        self._url += "/session/" + self._call("/session", capabilities={"alwaysMatch": options})["sessionId"]

    def open(self, url):
        self._call("/url", url=url)

    def become(self, width, scheme="light"):
        """Takes on a screen of that width, which is a phone's if it is narrow, and the light or the dark scheme."""
        is_phone = width < 600
        self._devtools(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=844 if is_phone else 900,
            deviceScaleFactor=1,
            mobile=is_phone,
        )
        self._devtools("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def screenshot(self, file, most_height=4000):
        """Saves a picture of the page, from its top."""
        width, height = self.evaluate("[document.documentElement.scrollWidth, document.documentElement.scrollHeight]")
        clip = {"x": 0, "y": 0, "width": width, "height": min(height, most_height), "scale": 1}
        taken = self._devtools("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        file.write_bytes(base64.b64decode(taken["data"]))

    def click(self, link_text):
        self._navigating(lambda: self._call(f"/element/{self._find('link text', link_text)}/click", _=0))

    def submit(self, selector, text):
        self._navigating(
            lambda: self._call(f"/element/{self._find('css selector', selector)}/value", text=text + ENTER)
        )

    def press(self, key):
        strokes = [{"type": kind, "value": key} for kind in ("keyDown", "keyUp")]
        self._call("/actions", actions=[{"type": "key", "id": "keyboard", "actions": strokes}])

    def texts(self, selector):
        return self.evaluate("[...document.querySelectorAll(arguments[0])].map(e => e.textContent.trim())", selector)

    def evaluate(self, expression, *arguments):
        return self._call("/execute/sync", script=f"return {expression}", args=arguments)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        try:
            self._call("", method="DELETE")
        finally:
            self._driver.terminate()
            self._driver.wait()

    def _navigating(self, act):
        before = self.evaluate("location.href")
        act()
        wait_for(lambda: self.evaluate("location.href != arguments[0] && document.readyState == 'complete'", before))

    def _devtools(self, command, **parameters):
        return self._call("/goog/cdp/execute", cmd=command, params=parameters)

    def _find(self, using, value):
        return next(iter(self._call("/element", using=using, value=value).values()))

    def _is_up(self):
        try:
            return self._call("/status")
        except urllib.error.URLError:
            return None

    def _call(self, path, method=None, **body):
        request = urllib.request.Request(self._url + path, json.dumps(body).encode() if body else None, method=method)
        with urllib.request.urlopen(request, timeout=120) as response:
            return json.load(response)["value"]
