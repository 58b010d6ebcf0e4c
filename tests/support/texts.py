"""Texts that the readers of config, flows and reports all meet."""

import random

SAVED = {
    "plain": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: f"\n  \n{text}\n\n",
    "no last newline": lambda text: text.rstrip("\n"),
}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


def incompressible(length):
    """Letters of four bytes each, which take all their room in an index."""
    return "".join(map(chr, random.Random(length).choices(range(0x20000, 0x2A6DF), k=length)))
