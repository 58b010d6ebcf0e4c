"""Telling a message from a progress bar."""

import pytest

from assetd.formats.terminal import message_in


@pytest.mark.parametrize(
    "line",
    [
        "\x1b[0m\x1b[?25h",
        "    ^^^^~~~",
        " 45%|████▌     | 45/100 [00:04<00:05, 10.00it/s]",
        "12it [00:01, 9.50it/s]",
        "   ━━━━━━━━╺━━━━━━━ 1.2/3.4 MB 5.6 MB/s eta 0:00:01",
        "⠋ Resolving",
        "[=====>     ] 50%",
        "data.csv   50%[=====>     ]  1.2M  300KB/s",
        "################                     23.4%",
        "Receiving objects:  45% (450/1000), 1.2 MiB",
        "    50K .......... .......... 10% 1.2M 3s",
        "  % Total    % Received % Xferd  Average Speed   Time",
        "100  1256  100  1256    0     0   9.1k      0 --:--:-- --:--:-- --:--:--  9.2k",
        "Loading 10%\rLoading 20%\r",
        "\r[Stage 3:=====>  (12 + 4) / 200][Stage 4:>    (0 + 0) / 8]\r",
        "LINE 1: select * from x",
    ],
)
def test_progress_and_decoration_say_nothing(line):
    assert message_in(line) == ""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("\x1b[1;31mError:\x1b[0m no table\r", "Error: no table"),
        ("\x1b]8;;file:///a\x1b\\a.py\x1b]8;;\x1b\\ is wrong\x07", "a.py is wrong"),
        ("Loading 10%\r\x1b[Kno space", "no space"),
        ("\r 45%|████▌ | 45/100 [00:04<00:05, 10.00it/s]bad row [7]", "bad row [7]"),
        ("\r[Stage 3:=====>  (12 + 4) / 200]ERROR Executor: lost", "ERROR Executor: lost"),
        *((same, same) for same in ("ERROR: null rate is 45% (450/1000)", "Nulls: 45% (450/1000), above 10%")),
        *((same, same) for same in ("the disk is 95% full", "null rate: 12%", "404", "KeyError: [] 3", "失败")),
    ],
)
def test_a_message_is_kept_without_its_codes(line, message):
    assert message_in(line) == message
