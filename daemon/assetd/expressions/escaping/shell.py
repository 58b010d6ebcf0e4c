"""POSIX sh and bash. Where the two differ, or the syntax is too intricate, the scanner gives up on the rest."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from ..errors import Problem
from .spots import ESCAPED, HOLE, RAW, Site, Spans, Spot, numeric, refused, unsure

_ENV = "pass it in env and read it as a variable"
_LEFT_OF_COMPARISON = re.compile(r"""["']?\s+-(?:eq|ne|[lg][te])\s""")
_RIGHT_OF_COMPARISON = re.compile(r"""\s-(?:eq|ne|[lg][te])\s+["']?\Z""")


def _single(site: Site) -> str:
    return site.text.replace("'", "'\\''")


def _double(site: Site) -> str:
    return re.sub(r'[\\"$`]', r"\\\g<0>", site.text)


def _evaluated(spot: Spot) -> Spot:
    """For where bash expands a word a second time, whatever its quotes."""

    def write(site: Site) -> str:
        if re.search(r"[$`\[\]]|[<>]\(", site.text):
            raise Problem(f"within [[ ]] or a subscript, bash may run a value with $ ` [ or ]; use [ ], or {RAW}")
        if _LEFT_OF_COMPARISON.match(site.after) or _RIGHT_OF_COMPARISON.search(site.before):
            _ARITHMETIC.write(site)
        return spot.write(site)

    return Spot(spot.mark, write, spot.quoted)


def _unsure(mark: str, where: str, *, quoted: bool = False) -> Spot:
    harmless = unsure(mark, where, _ENV).write

    def write(site: Site) -> str:
        before, after = site.before.replace("\\\n", ""), site.after.replace("\\\n", "")
        if mark != "#" and re.search(r"(?:\\|\$(?:\{[!#]?)?\w*)\Z", before):
            raise Problem(f"{where}, the $ or \\ before the value would change its meaning; {_ENV}, or {RAW}")
        if mark in "?`" and re.search(r"\n\t*[\w.-]*\Z", before) and re.match(r"[\w.\0-]*(\n|\Z)", after):
            raise Problem(f"{where}, a value alone on its line might end a heredoc; {_ENV}, or {RAW}")
        return harmless(site)

    return Spot(mark, write, quoted)


# Always in quotes: a plain word could be a keyword, an assignment or a file descriptor.
_BARE = Spot(" ", lambda site: f"'{_single(site)}'")
_SINGLE = Spot("'", _single, quoted=True)
_DOUBLE = Spot('"', _double, quoted=True)
_AFTER_VARIABLE = Spot('"', lambda site: '""' + _double(site), quoted=True)
_EVALUATED = {spot: _evaluated(spot) for spot in (_BARE, _SINGLE, _DOUBLE, _AFTER_VARIABLE)}
_AFTER_DOLLAR = refused("the $ before the value would change its meaning", "write it as \\$", quoted=True)
_COMMENT = _unsure("#", "in a comment")
_HEREDOC = _unsure("<", "in a heredoc")
_BACKTICKS = _unsure("`", "between backticks")
_PARAMETER = _unsure("{", "within ${…}")
_ANSI = _unsure("$", "within $'…'", quoted=True)
_ARITHMETIC = numeric("(", "in shell arithmetic")
_DESCRIPTOR = numeric("&", "after >&")
_LOST = _unsure("?", "after shell syntax that is too intricate to follow")

_EXPANSIONS = r"""
      (?P<joined>(?<=[\w$<>(\[&])\\\n(?=\S))
    | (?P<escaped>\\\0)
    | (?P<continuation>\\\n)
    | \\. | \$\$
    | (?P<dollar>\$\0)
    | (?P<arithmetic>\$\(\()
    | (?P<substitution>\$\()
    | (?P<parameter>\$\{)
    | (?P<old_arithmetic>\$\[)
    | (?P<backticks>`)
    | (?P<double>")
"""
_IN_DOUBLE = re.compile(
    _EXPANSIONS + r"| (?P<variable>\$[A-Za-z_]\w*+\0) | [^\\$`\"]++ | .", re.VERBOSE | re.DOTALL | re.ASCII
)
_IN_CODE = re.compile(
    _EXPANSIONS
    + r"""
    | (?P<ansi>\$')
    | (?P<single>')
    | (?P<hash>\#)
    | (?P<newline>\n)
    | (?P<descriptor>>&[ \t]*+(?:[0-9\0-]++(?![^ \t\n;&|<>)])|(?P<file>)))
    | (?P<process>[<>]\()
    | (?P<separator><<<|[ \t;&|>]|<(?!<))
    | (?P<heredoc><<)
    | (?P<parentheses>\(\()
    | (?P<open>\()
    | (?P<close>\))
    | (?P<bracket>\[\[?|\]\]?)
    | (?P<case>case(?![^ \t\n]))
    | [^\\$`"'\#\n \t;&|<>()\[\]]++ | .
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_PLAIN = r"""[^{}'"`\\$()\n]"""
_VARIABLE = rf"\$(?:\{{{_PLAIN}*+\}}|(?![({{\['\"]))"
_PARAMETER_BODY = re.compile(
    rf"""(?:{_PLAIN}|{_VARIABLE}|\\[^\n]|"(?:{_PLAIN}|{_VARIABLE})*+"|'{_PLAIN}*+')*+(?=\}})"""
)
_ARITHMETIC_TOKEN = re.compile(r"""[()]|"[\w$./ -]*+"|\$\#|['"`\\\#\n]|\bcase\b|<<""")
_BACKTICKS_BODY = re.compile(r"(?:[^`\\]++|\\.)*+(?=`)", re.DOTALL)
# An escaped quote ends the string in a shell that lacks $'…', and does not in bash.
_ANSI_BODY = re.compile(r"(?:[^'\\]++|\\[^'])*+(?=')")
_SINGLE_BODY = re.compile(r"[^']*+(?=')")
_DELIMITER = re.compile(r"""(-?+)[ \t]*+(?:'([\w. -]+)'|"([\w. -]+)"|\\([\w.-]+)|([\w.-]+))(?=[ \t\n;&|<>)]|\Z)""")
_WORD = re.compile(r"[^\n;&|<>\0]*+")


class _Lost(Exception):
    pass


@dataclass
class _Heredoc:
    delimiter: str
    strips_tabs: bool
    expands: bool


@dataclass
class _Frame:
    """The whole script, a command substitution, or a string in double quotes."""

    in_double: bool = False
    parentheses: int = 0
    closers: list[str] = field(default_factory=list)
    heredocs: list[_Heredoc] = field(default_factory=list)


def scan(text: str) -> Spans:
    return iter(_Scanner(text).run())


class _Scanner:
    """The method `_on_<group>` handles a token of that group, and may move past what the token opens."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0
        self._frames = [_Frame()]
        self._spans: list[tuple[int, Spot]] = []
        self._word_start = 0
        """Where a word would begin, if the last token was one that ends words."""
        self._brackets = 0
        self._waiting_heredocs = 0

    def run(self) -> list[tuple[int, Spot]]:
        try:
            while token := (_IN_DOUBLE if self._frame.in_double else _IN_CODE).match(self._text, self._position):
                self._position = token.end()
                if token.lastgroup:
                    handle: Callable[[re.Match[str]], None] = getattr(self, f"_on_{token.lastgroup}")
                    handle(token)
                self._mark(self._position, _DOUBLE if self._frame.in_double and token[0] != '"' else _BARE)
        except _Lost:
            self._mark(len(self._text), _LOST)
        return self._spans

    @property
    def _frame(self) -> _Frame:
        return self._frames[-1]

    def _mark(self, end: int, spot: Spot) -> None:
        spot = _EVALUATED.get(spot, spot) if self._brackets else spot
        if self._spans and self._spans[-1][1] is spot:
            self._spans.pop()
        self._spans.append((end, spot))

    def _enclosed(self, body: re.Pattern[str], spot: Spot) -> None:
        found = body.match(self._text, self._position)
        if not found:
            raise _Lost
        self._mark(self._position, _BARE)
        self._mark(found.end(), spot)
        self._position = found.end() + 1

    def _give_up(self, token: re.Match[str]) -> None:
        raise _Lost

    _on_joined = _on_old_arithmetic = _give_up

    def _on_escaped(self, token: re.Match[str]) -> None:
        self._mark(token.end(), ESCAPED)

    def _on_dollar(self, token: re.Match[str]) -> None:
        self._mark(token.end(), _AFTER_DOLLAR)

    def _on_variable(self, token: re.Match[str]) -> None:
        self._mark(token.end(), _AFTER_VARIABLE)

    def _on_continuation(self, token: re.Match[str]) -> None:
        if self._word_start == token.start():
            self._word_start = token.end()

    def _on_separator(self, token: re.Match[str]) -> None:
        self._word_start = token.end()

    def _on_single(self, token: re.Match[str]) -> None:
        self._enclosed(_SINGLE_BODY, _SINGLE)

    def _on_ansi(self, token: re.Match[str]) -> None:
        self._enclosed(_ANSI_BODY, _ANSI)

    def _on_backticks(self, token: re.Match[str]) -> None:
        self._enclosed(_BACKTICKS_BODY, _BACKTICKS)

    def _on_parameter(self, token: re.Match[str]) -> None:
        self._enclosed(_PARAMETER_BODY, _PARAMETER)

    def _on_double(self, token: re.Match[str]) -> None:
        if self._frame.in_double:
            self._frames.pop()
        else:
            self._frames.append(_Frame(in_double=True))

    def _on_substitution(self, token: re.Match[str]) -> None:
        self._frames.append(_Frame())
        self._word_start = token.end()

    _on_process = _on_substitution

    def _on_open(self, token: re.Match[str]) -> None:
        self._frame.parentheses += 1
        self._word_start = token.end()

    def _on_close(self, token: re.Match[str]) -> None:
        if self._frame.parentheses or len(self._frames) == 1:
            self._frame.parentheses = max(self._frame.parentheses - 1, 0)
            self._word_start = token.end()
        elif self._frame.heredocs or self._frames.pop().closers:
            raise _Lost

    def _on_case(self, token: re.Match[str]) -> None:
        # Its patterns end in a parenthesis that closes nothing.
        if len(self._frames) > 1 and self._word_start == token.start():
            raise _Lost

    def _on_hash(self, token: re.Match[str]) -> None:
        if self._word_start != token.start():
            return
        # In bash's patterns, arrays and subscripts, this is no comment.
        if self._brackets or (token.start() and self._text[token.start() - 1] in "()|"):
            raise _Lost
        self._mark(token.end(), _BARE)
        self._position = self._line_end(token.end())
        self._mark(self._position, _COMMENT)

    def _on_bracket(self, token: re.Match[str]) -> None:
        closers = self._frame.closers
        if token[0][0] == "]":
            for _ in token[0]:
                if closers:
                    closers.pop()
                    self._brackets -= 1
        elif token[0] == "[[" or self._word_start != token.start() or not self._text.startswith(" ", token.end()):
            closers += token[0]
            self._brackets += len(token[0])

    def _on_descriptor(self, token: re.Match[str]) -> None:
        # bash takes anything but a number as a file name, and expands it twice.
        if token["file"] is not None:
            word = _WORD.match(self._text, token.end())
            if word and self._text.startswith(HOLE, word.end()):
                raise _Lost
        self._mark(token.end(), _DESCRIPTOR)

    def _on_arithmetic(self, token: re.Match[str]) -> None:
        depth = 2
        for inner in _ARITHMETIC_TOKEN.finditer(self._text, token.end()):
            if inner[0] in ("(", ")"):
                depth += 1 if inner[0] == "(" else -1
            elif len(inner[0]) == 1 or inner[0] == "case" or (inner[0] == "<<" and token[0] == "(("):
                break
            if depth == 1:
                if not self._text.startswith(")", inner.end()):
                    break
                self._mark(token.end(), _BARE)
                self._mark(inner.start(), _ARITHMETIC)
                self._position = inner.end() + 1
                return
        raise _Lost

    def _on_parentheses(self, token: re.Match[str]) -> None:
        self._on_arithmetic(token)
        self._word_start = self._position

    def _on_heredoc(self, token: re.Match[str]) -> None:
        found = _DELIMITER.match(self._text, token.end())
        if not found or self._brackets:
            raise _Lost
        self._frame.heredocs.append(_Heredoc(found[found.lastindex or 0], bool(found[1]), bool(found[5])))
        self._waiting_heredocs += 1
        self._position = found.end()

    def _on_newline(self, token: re.Match[str]) -> None:
        if self._waiting_heredocs != len(self._frame.heredocs):
            raise _Lost
        for heredoc in self._frame.heredocs:
            self._mark(self._position, _BARE)
            self._read_heredoc(heredoc)
        self._frame.heredocs.clear()
        self._waiting_heredocs = 0
        self._word_start = self._position

    def _read_heredoc(self, heredoc: _Heredoc) -> None:
        continued = False
        while self._position < len(self._text):
            end = self._line_end(self._position)
            line = self._text[self._position : end]
            line = line.lstrip("\t") if heredoc.strips_tabs else line
            self._position = min(end + 1, len(self._text))
            if line == heredoc.delimiter and not continued:
                return
            # bash also ends a heredoc at `EOF)`, and looks for its end after it has joined continued lines.
            if line.startswith(heredoc.delimiter) and (continued or len(self._frames) > 1):
                raise _Lost
            continued = heredoc.expands and line.endswith("\\")
            if continued and re.fullmatch(r"[\w.\0-]*\\", line):
                raise _Lost
            # dash follows a substitution past the line that would end the heredoc.
            if heredoc.expands and _leaves_expansion_open(line):
                raise _Lost
            self._mark(self._position, _HEREDOC)

    def _line_end(self, position: int) -> int:
        end = self._text.find("\n", position)
        return end if end >= 0 else len(self._text)


def _leaves_expansion_open(line: str) -> bool:
    return line.count("`") % 2 == 1 or line.rfind("$(") > line.rfind(")") or line.rfind("${") > line.rfind("}")
