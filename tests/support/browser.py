import base64
import json
import os
import shutil
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager

from support.waiting import free_port, wait_for

DESKTOP, PHONE = 1280, 390
TAB, ENTER = "\ue004", "\ue007"
_QUIET = ["--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
_SEEN = """(() => {
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range();
    let seen = "";
    while (texts.nextNode()) {
        range.selectNode(texts.currentNode);
        const box = range.getBoundingClientRect();
        seen += box.width && box.top >= 0 && box.bottom <= innerHeight ? texts.currentNode.data : " ";
    }
    return seen;
})()"""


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

    @contextmanager
    def without_script(self):
        self._devtools("Emulation.setScriptExecutionDisabled", value=True)
        try:
            yield
        finally:
            self._devtools("Emulation.setScriptExecutionDisabled", value=False)

    def click(self, link_text, within="html"):
        link = self._find("link text", link_text, below=f"/element/{self._find('css selector', within)}")
        self._navigating(lambda: self._call(f"/element/{link}/click", _=0))

    def push(self, button_text):
        button = self._find("xpath", f"//button[. = '{button_text}']")
        self._navigating(lambda: self._call(f"/element/{button}/click", _=0))

    def enter(self):
        self._navigating(lambda: self.press(ENTER))

    def submit(self, selector, text):
        self._navigating(
            lambda: self._call(f"/element/{self._find('css selector', selector)}/value", text=text + ENTER)
        )

    def press(self, key):
        strokes = [{"type": kind, "value": key} for kind in ("keyDown", "keyUp")]
        self._call("/actions", actions=[{"type": "key", "id": "keyboard", "actions": strokes}])

    def texts(self, selector):
        return self.evaluate("[...document.querySelectorAll(arguments[0])].map(e => e.textContent.trim())", selector)

    def first_screen(self):
        """The words that can be seen without scrolling."""
        return " ".join(self.evaluate(_SEEN).split())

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
        self.evaluate("window.before = location.href")
        act()
        wait_for(lambda: self.evaluate("window.before != location.href && document.readyState == 'complete'"))

    def _devtools(self, command, **parameters):
        return self._call("/goog/cdp/execute", cmd=command, params=parameters)

    def _find(self, using, value, below=""):
        return next(iter(self._call(f"{below}/element", using=using, value=value).values()))

    def _is_up(self):
        try:
            return self._call("/status")
        except urllib.error.URLError:
            return None

    def _call(self, path, method=None, **body):
        request = urllib.request.Request(self._url + path, json.dumps(body).encode() if body else None, method=method)
        with urllib.request.urlopen(request, timeout=120) as response:
            return json.load(response)["value"]
