"""What a line that was printed for a terminal says, without its colours and its progress bars."""

import re

from assetd.model.values import CONTROL

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b]*+(?:\x07|\x1b\\)?|[ -/]*+[0-~])")
_REDRAW = re.compile(r"\r|\x1b\[[01]?G|\x1b\[2K")
# tqdm and Spark leave the cursor behind their bars, so the next message lands on the same line.
_BARS = re.compile(
    r"\A.{0,200}?(?:\d%\|[^|]{0,500}\||\dit )[^\[]{0,60}\[\d\d:[^\]]{0,200}\]"
    r"|\A(?:\[Stage \d+:[=> ]{0,500}\(\d+ \+ -?\d+\) / \d+\])+"
)
_PROGRESS = re.compile(
    r"""[\u2580-\u259f━╸╺]{3}|\A\s*[\u2800-\u28ff]  # blocks, or a spinner
    |\[(?=[^]]{5})[=\#]{0,200}+>?[ .-]{0,200}+\]\s*\d  # [==>  ] 40%
    |\d%\s*\[[=\#>. -]{5}|\#{5}\s*+[\d.]{1,6}%  # 40% [==>  ], ##### 40%
    |:\ +\d+%\ \(\d+/\d+\)(?:,\ (?:done|completed|[\d.]+\ \w+).*)?\Z|\dK(?:\ \.{10})  # git, wget
    |\ALINE\ \d+:\   # psql quotes the statement after its error
    |\A[\d\s.:kMGT-]*+\Z(?<=.{40})|\A\s*%\ Total\ +%\ Received|\A\s*Dload\ +Upload  # curl
    |\A(?:(?i:progress|\w+ing)[\s.:]*+)?[\d.]{1,6}\ ?%\Z  # Loading: 40%""",
    re.VERBOSE,
)


def plain(text: str) -> str:
    """The text without escape sequences and control characters. A line that was redrawn keeps its last drawing."""
    if not CONTROL.search(text):
        return text
    return "\n".join(map(_last_drawing, text.split("\n")))


def _last_drawing(line: str) -> str:
    drawings = (CONTROL.sub("", _ESCAPE.sub("", one)) for one in reversed(_REDRAW.split(line)))
    return next((one for one in drawings if one.strip()), "")


def message_in(line: str) -> str:
    """What the line says. It is empty for a progress bar, and for a line that has no letter or digit."""
    text = _BARS.sub("", plain(line)).strip()
    return text if re.search(r"[^\W_]", text) and not _PROGRESS.search(text[:500]) else ""
