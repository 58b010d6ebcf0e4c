"""Escapes values in scripts for POSIX sh and bash.

Where the two shells differ, or the syntax is too intricate, the scanner stops. From there on, a value may hold only
safe characters.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from ..errors import TagError
from .contexts import (
    AFTER_BACKSLASH,
    PLACEHOLDER,
    RAW_HINT,
    Insertion,
    LexicalContext,
    Regions,
    integer_only,
    refused,
    restricted,
)

_ENV_HINT = "pass it in env and read it as a variable"
_LEFT_OF_COMPARISON = re.compile(r"""["']?\s+-(?:eq|ne|[lg][te])\s""")
_RIGHT_OF_COMPARISON = re.compile(r"""\s-(?:eq|ne|[lg][te])\s+["']?\Z""")


def _single(insertion: Insertion) -> str:
    return insertion.text.replace("'", "'\\''")


def _double(insertion: Insertion) -> str:
    return re.sub(r'[\\"$`]', r"\\\g<0>", insertion.text)


def _evaluated(context: LexicalContext) -> LexicalContext:
    """A stricter copy of a context, for [[ ]] and subscripts, where bash expands even a quoted word a second time."""

    def escape(insertion: Insertion) -> str:
        if re.search(r"[$`\[\]]|[<>]\(", insertion.text):
            raise TagError(f"within [[ ]] or a subscript, bash may run a value with $ ` [ or ]; use [ ], or {RAW_HINT}")
        if _LEFT_OF_COMPARISON.match(insertion.after) or _RIGHT_OF_COMPARISON.search(insertion.before):
            _ARITHMETIC.escape(insertion)
        return context.escape(insertion)

    return LexicalContext(context.kind, escape, context.quoted)


def _restricted(kind: str, where: str, *, quoted: bool = False) -> LexicalContext:
    check_safe = restricted(kind, where, _ENV_HINT).escape

    def escape(insertion: Insertion) -> str:
        before, after = insertion.before.replace("\\\n", ""), insertion.after.replace("\\\n", "")
        if kind != "#" and re.search(r"(?:\\|\$(?:\{[!#]?)?\w*)\Z", before):
            raise TagError(
                f"{where}, the $ or \\ before the value would change its meaning; {_ENV_HINT}, or {RAW_HINT}"
            )
        if kind in "?`" and re.search(r"\n\t*[\w.-]*\Z", before) and re.match(r"[\w.\0-]*(\n|\Z)", after):
            raise TagError(f"{where}, a value alone on its line might end a heredoc; {_ENV_HINT}, or {RAW_HINT}")
        return check_safe(insertion)

    return LexicalContext(kind, escape, quoted)


# Always in quotes: a plain word could be a keyword, an assignment or a file descriptor.
_UNQUOTED = LexicalContext(" ", lambda insertion: f"'{_single(insertion)}'")
_SINGLE = LexicalContext("'", _single, quoted=True)
_DOUBLE = LexicalContext('"', _double, quoted=True)
_AFTER_VARIABLE = LexicalContext('"', lambda insertion: '""' + _double(insertion), quoted=True)
_EVALUATED = {context: _evaluated(context) for context in (_UNQUOTED, _SINGLE, _DOUBLE, _AFTER_VARIABLE)}
_AFTER_DOLLAR = refused("the $ before the value would change its meaning", "write it as \\$", quoted=True)
_COMMENT = _restricted("#", "in a comment")
_HEREDOC = _restricted("<", "in a heredoc")
_BACKTICKS = _restricted("`", "between backticks")
_PARAMETER = _restricted("{", "within ${…}")
_ANSI = _restricted("$", "within $'…'", quoted=True)
_ARITHMETIC = integer_only("(", "in shell arithmetic")
_DESCRIPTOR = integer_only("&", "after >&")
_UNPARSED = _restricted("?", "after shell syntax that is too intricate to follow")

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


class _CannotParse(Exception):
    """The scanner cannot tell how a shell would read the rest of the text."""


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


def scan(text: str) -> Regions:
    return iter(_Scanner(text).run())


class _Scanner:
    """Divides a script into regions.

    The method `_on_<group>` handles a token that matched that named group, and may move past what the token opens.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0
        self._frames = [_Frame()]
        self._regions: list[tuple[int, LexicalContext]] = []
        self._word_start = 0
        """Where a word would begin, if the last token was one that ends words."""
        self._brackets = 0
        self._waiting_heredocs = 0

    def run(self) -> list[tuple[int, LexicalContext]]:
        try:
            while token := (_IN_DOUBLE if self._frame.in_double else _IN_CODE).match(self._text, self._position):
                self._position = token.end()
                if token.lastgroup:
                    handle: Callable[[re.Match[str]], None] = getattr(self, f"_on_{token.lastgroup}")
                    handle(token)
                self._add_region(self._position, _DOUBLE if self._frame.in_double and token[0] != '"' else _UNQUOTED)
        except _CannotParse:
            self._add_region(len(self._text), _UNPARSED)
        return self._regions

    @property
    def _frame(self) -> _Frame:
        return self._frames[-1]

    def _add_region(self, end: int, context: LexicalContext) -> None:
        context = _EVALUATED.get(context, context) if self._brackets else context
        if self._regions and self._regions[-1][1] is context:
            self._regions.pop()
        self._regions.append((end, context))

    def _enclosed(self, body: re.Pattern[str], context: LexicalContext) -> None:
        """Adds a region for what follows an opening delimiter, and moves past the closing one."""
        found = body.match(self._text, self._position)
        if not found:
            raise _CannotParse
        self._add_region(self._position, _UNQUOTED)
        self._add_region(found.end(), context)
        self._position = found.end() + 1

    def _give_up(self, token: re.Match[str]) -> None:
        raise _CannotParse

    _on_joined = _on_old_arithmetic = _give_up

    def _on_escaped(self, token: re.Match[str]) -> None:
        self._add_region(token.end(), AFTER_BACKSLASH)

    def _on_dollar(self, token: re.Match[str]) -> None:
        self._add_region(token.end(), _AFTER_DOLLAR)

    def _on_variable(self, token: re.Match[str]) -> None:
        self._add_region(token.end(), _AFTER_VARIABLE)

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
            raise _CannotParse

    def _on_case(self, token: re.Match[str]) -> None:
        # Its patterns end in a parenthesis that closes nothing.
        if len(self._frames) > 1 and self._word_start == token.start():
            raise _CannotParse

    def _on_hash(self, token: re.Match[str]) -> None:
        if self._word_start != token.start():
            return
        # In bash's patterns, arrays and subscripts, this is no comment.
        if self._brackets or (token.start() and self._text[token.start() - 1] in "()|"):
            raise _CannotParse
        self._add_region(token.end(), _UNQUOTED)
        self._position = self._line_end(token.end())
        self._add_region(self._position, _COMMENT)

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
            if word and self._text.startswith(PLACEHOLDER, word.end()):
                raise _CannotParse
        self._add_region(token.end(), _DESCRIPTOR)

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
                self._add_region(token.end(), _UNQUOTED)
                self._add_region(inner.start(), _ARITHMETIC)
                self._position = inner.end() + 1
                return
        raise _CannotParse

    def _on_parentheses(self, token: re.Match[str]) -> None:
        self._on_arithmetic(token)
        self._word_start = self._position

    def _on_heredoc(self, token: re.Match[str]) -> None:
        found = _DELIMITER.match(self._text, token.end())
        if not found or self._brackets:
            raise _CannotParse
        self._frame.heredocs.append(_Heredoc(found[found.lastindex or 0], bool(found[1]), bool(found[5])))
        self._waiting_heredocs += 1
        self._position = found.end()

    def _on_newline(self, token: re.Match[str]) -> None:
        if self._waiting_heredocs != len(self._frame.heredocs):
            raise _CannotParse
        for heredoc in self._frame.heredocs:
            self._add_region(self._position, _UNQUOTED)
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
                raise _CannotParse
            continued = heredoc.expands and line.endswith("\\")
            if continued and re.fullmatch(r"[\w.\0-]*\\", line):
                raise _CannotParse
            # dash follows a substitution past the line that would end the heredoc.
            if heredoc.expands and _leaves_expansion_open(line):
                raise _CannotParse
            self._add_region(self._position, _HEREDOC)

    def _line_end(self, position: int) -> int:
        end = self._text.find("\n", position)
        return end if end >= 0 else len(self._text)


def _leaves_expansion_open(line: str) -> bool:
    return line.count("`") % 2 == 1 or line.rfind("$(") > line.rfind(")") or line.rfind("${") > line.rfind("}")
