"""Turns the tree of an expression into closures, and notes what the expression reads."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, replace
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any

from . import patterns
from .errors import TagError, UndefinedError, excerpt, unknown_name
from .filters import FILTERS, FUNCTIONS, HOST_FUNCTIONS, Signature
from .operators import BINARY, TESTS, in_range, look_up
from .rendering import VARIABLES, Origin, Rendering
from .syntax import parse, unquoted
from .values import MAX_DEPTH, UrlEncoded, joined, plain_copy, text_of

if TYPE_CHECKING:
    from lark import Tree

Evaluate = Callable[[Rendering], Awaitable[Any]]

CONSTANTS = {"true": True, "TRUE": True, "false": False, "FALSE": False} | dict.fromkeys(
    ("null", "NULL", "none", "NONE")
)
# These have values in Kestra, so taking the fallback in `envs.x ?? 'y'` would be a silent change of meaning.
_KESTRA_ONLY = frozenset({"envs", "files", "globals", "kestra", "parent", "parents", "schedule", "tasks"})


@dataclass(frozen=True, slots=True)
class Expression:
    """A compiled expression, with the variables that it reads."""

    evaluate: Evaluate
    names: frozenset[str] = frozenset()
    function_origin: Origin = Origin.AUTHOR
    """The highest origin of the functions that it calls."""
    literal: Any = None
    """Its value, if it is written as a string, a number or a boolean."""
    entries: tuple[tuple[Expression, Expression], ...] = ()
    """Its keys and values, if it is written as a map."""

    def origin(self, rendering: Rendering) -> Origin:
        return max([self.function_origin, *map(rendering.origin_of, self.names)])


def _composed(evaluate: Evaluate, *parts: Expression, function_origin: Origin = Origin.AUTHOR) -> Expression:
    """An expression that reads all that its parts read."""
    names = frozenset[str]().union(*(part.names for part in parts))
    return Expression(evaluate, names, max([function_origin, *(part.function_origin for part in parts)]))


def _constant(value: Any) -> Expression:
    async def evaluate(rendering: Rendering) -> Any:
        return value

    return Expression(evaluate, literal=value)


def _call(function: Callable[..., Any], *operands: Expression) -> Expression:
    async def evaluate(rendering: Rendering) -> Any:
        return rendering.count_size(function(*[await operand.evaluate(rendering) for operand in operands]))

    return _composed(evaluate, *operands)


def _fallback(first: Expression, second: Expression, *, covers_null: bool) -> Expression:
    async def evaluate(rendering: Rendering) -> Any:
        try:
            value = await first.evaluate(rendering)
            if value is not None or not covers_null:
                return value
        except UndefinedError:
            pass
        return await second.evaluate(rendering)

    return _composed(evaluate, first, second)


def _escaped_if_data(pattern: Expression) -> Expression:
    """Makes a pattern match literally if it comes from data, since a regular expression could run for ever."""

    async def evaluate(rendering: Rendering) -> Any:
        value = await pattern.evaluate(rendering)
        return re.escape(value) if isinstance(value, str) and pattern.origin(rendering) is Origin.DATA else value

    return _composed(evaluate, pattern)


def _plain_where_data(pairs: Expression, regexp: Expression) -> Expression:
    """Lets only the author write the patterns of `replace` and name their groups. Checks those that are literals."""
    for old, new in pairs.entries if regexp.literal is True else ():
        if isinstance(old.literal, str):
            patterns.check_pair(old.literal, text_of(new.literal))

    async def evaluate(rendering: Rendering) -> Any:
        value = await pairs.evaluate(rendering)
        if isinstance(value, dict) and await regexp.evaluate(rendering):
            sources = pairs.entries if len(pairs.entries) == len(value) else [(pairs, pairs)] * len(value)
            for (old, new), (old_source, new_source) in zip(value.items(), sources, strict=True):
                if old_source.origin(rendering) is not Origin.AUTHOR:
                    patterns.refuse_signs(old, is_pattern=True)
                if new_source.origin(rendering) is not Origin.AUTHOR:
                    patterns.refuse_signs(text_of(new), is_pattern=False)
        return value

    return _composed(evaluate, pairs)


_NULL = _constant(None)


class Compiler:
    """Compiles the expressions of one template. The method `_on_<rule>` takes the children of that grammar rule."""

    def __init__(self, local_names: Collection[str]) -> None:
        self.secrets: set[str] = set()
        self._known = VARIABLES.union(local_names)
        self._depth = 0
        self._fallback_depth = 0

    def compile(self, source: str) -> tuple[Expression, bool]:
        """The expression, and whether it ends in `| raw`."""
        tree = parse(source)
        return self._compile(tree), tree.data == "filter" and tree.children[1] == "raw"

    def _compile(self, tree: Tree[Any], *, has_fallback: bool = False) -> Expression:
        if self._depth >= MAX_DEPTH:
            raise TagError(f"the expression is nested more than {MAX_DEPTH} deep; name its parts with {{% set %}}")
        self._depth += 1
        self._fallback_depth += has_fallback
        expression: Expression = getattr(self, f"_on_{tree.data}")(*tree.children)
        self._depth -= 1
        self._fallback_depth -= has_fallback
        return expression

    def _on_number(self, digits: str) -> Expression:
        return _constant(in_range(float(digits) if "." in digits else int(digits.lstrip("0")[:20] or 0)))

    def _on_string(self, token: str) -> Expression:
        return _constant(unquoted(token))

    def _on_text(self, token: str) -> Expression:
        return _constant(str(token))

    def _on_interpolated(self, *trees: Tree[Any]) -> Expression:
        parts = list(map(self._compile, trees))
        return parts[0] if len(parts) == 1 else _call(lambda *values: joined(values), *parts)

    def _on_list(self, *items: Tree[Any]) -> Expression:
        return _call(lambda *values: list(values), *map(self._compile, items))

    def _on_map(self, *keys_and_values: Tree[Any]) -> Expression:
        def pair(*values: Any) -> dict[str, Any]:
            return {str(text_of(key)): value for key, value in zip(values[::2], values[1::2], strict=True)}

        parts = list(map(self._compile, keys_and_values))
        return replace(_call(pair, *parts), entries=tuple(zip(parts[::2], parts[1::2], strict=True)))

    def _on_name(self, token: str, *keys: str) -> Expression:
        name = str(token)
        if name in CONSTANTS:
            if keys:
                raise TagError(f"{name} has no keys; correct the name")
            return _constant(CONSTANTS[name])
        if name not in self._known and (not self._fallback_depth or name in _KESTRA_ONLY):
            raise unknown_name(
                "variable", name, self._known, ", put text in quotes, and write a key with a dash as ['a-b']"
            )

        async def evaluate(rendering: Rendering) -> Any:
            if name in rendering.locals:
                value = rendering.locals[name].value
            elif name in rendering.scope.variables:
                value = rendering.scope.variables[name]
            else:
                raise UndefinedError(f"'{excerpt(name)}' is undefined here; give a fallback with ??")
            for key in keys:
                value = value[key] if type(value) is dict and key in value else look_up(value, key)
            return value

        return Expression(evaluate, frozenset({name}))

    def _on_key(self, holder: Tree[Any], key: str) -> Expression:
        keys = [str(key)]
        while holder.data == "key":
            keys.append(str(holder.children[1]))
            holder = holder.children[0]
        keys.reverse()
        if holder.data == "name":
            return self._on_name(str(holder.children[0]), *keys)
        start = self._compile(holder)

        async def evaluate(rendering: Rendering) -> Any:
            value = await start.evaluate(rendering)
            for each in keys:
                value = look_up(value, each)
            return value

        return _composed(evaluate, start)

    def _on_index(self, holder_tree: Tree[Any], key_tree: Tree[Any]) -> Expression:
        holder, key = self._compile(holder_tree), self._compile(key_tree)

        async def evaluate(rendering: Rendering) -> Any:
            return look_up(await holder.evaluate(rendering), await key.evaluate(rendering))

        return _composed(evaluate, holder, key)

    def _on_method(self, holder: Tree[Any], name: str, arguments: Tree[Any]) -> Expression:
        raise TagError(f"methods such as .{excerpt(name)}() are not supported; use a filter")

    def _on_negation(self, word: str, operand: Tree[Any]) -> Expression:
        return _call(lambda value: not value, self._compile(operand))

    def _on_signed(self, sign: str, operand: Tree[Any]) -> Expression:
        return _call(BINARY["*"], _constant(-1 if sign == "-" else 1), self._compile(operand))

    def _on_binary(self, left: Tree[Any], symbol: str, right: Tree[Any]) -> Expression:
        return _call(BINARY[symbol], self._compile(left), self._compile(right))

    def _on_logic(self, left_tree: Tree[Any], word: str, right_tree: Tree[Any]) -> Expression:
        left, right, short_circuits_on = self._compile(left_tree), self._compile(right_tree), word == "or"

        async def evaluate(rendering: Rendering) -> bool:
            if bool(await left.evaluate(rendering)) == short_circuits_on:
                return short_circuits_on
            return bool(await right.evaluate(rendering))

        return _composed(evaluate, left, right)

    def _on_choice(self, *trees: Tree[Any]) -> Expression:
        condition, then, otherwise = map(self._compile, trees)

        async def evaluate(rendering: Rendering) -> Any:
            return await (then if await condition.evaluate(rendering) else otherwise).evaluate(rendering)

        return _composed(evaluate, condition, then, otherwise)

    def _on_fallback(self, left: Tree[Any], symbol: str, right: Tree[Any]) -> Expression:
        return _fallback(self._compile(left, has_fallback=True), self._compile(right), covers_null=symbol == "??")

    def _on_test(self, operand: Tree[Any], negated: str | None, name: str) -> Expression:
        if name not in TESTS:
            raise unknown_name("test", name, TESTS)
        test = TESTS[name]
        subject = self._null_if_undefined(operand) if name == "defined" else self._compile(operand)
        return _call(lambda value: test(value) != bool(negated), subject)

    def _null_if_undefined(self, tree: Tree[Any]) -> Expression:
        return _fallback(self._compile(tree, has_fallback=True), _NULL, covers_null=False)

    def _on_filter(self, operand: Tree[Any], name: str, arguments: Tree[Any] | None) -> Expression:
        if name not in FILTERS:
            raise unknown_name("filter", name, FILTERS)
        builtin = FILTERS[name]
        subject = self._null_if_undefined(operand) if name == "default" else self._compile(operand)
        given = self._bind(name, builtin.signature, arguments)
        if name == "split":
            given["delimiter"] = _escaped_if_data(given["delimiter"])
        if "regexp" in given:
            given["replace_pairs"] = _plain_where_data(given["replace_pairs"], given["regexp"])
        ordered = [given.get(parameter, _NULL) for parameter in builtin.signature.parameters]
        is_async = iscoroutinefunction(builtin.apply)

        async def evaluate(rendering: Rendering) -> Any:
            value = await subject.evaluate(rendering)
            if value is None and not builtin.takes_null:
                return None
            result = builtin.apply(value, *[await argument.evaluate(rendering) for argument in ordered])
            if is_async:
                result = await result
            if result is value:
                return result
            is_encoded = builtin.edits_text and isinstance(value, UrlEncoded) and value.is_whole
            if is_encoded and all(argument.origin(rendering) is Origin.AUTHOR for argument in ordered):
                result = UrlEncoded.keeping_escapes(result)
            return rendering.count_size(result)

        return _composed(evaluate, subject, *ordered)

    def _on_call(self, token: str, arguments: Tree[Any]) -> Expression:
        name = str(token)
        if builtin := FUNCTIONS.get(name):
            given = self._bind(name, builtin.signature, arguments)
            call = _call(builtin.apply, *(given.get(each, _NULL) for each in builtin.signature.parameters))
            return _composed(call.evaluate, call, function_origin=Origin.DATA if name == "now" else Origin.AUTHOR)
        if name not in HOST_FUNCTIONS:
            raise unknown_name("function", name, [*FUNCTIONS, *HOST_FUNCTIONS])
        given = self._bind(name, HOST_FUNCTIONS[name], arguments)

        async def evaluate(rendering: Rendering) -> Any:
            if name not in rendering.scope.functions:
                raise TagError(f"{name}() is not available here; use it in a property of a task")
            keywords = {parameter: plain_copy(await each.evaluate(rendering)) for parameter, each in given.items()}
            return await rendering.scope.functions[name](**keywords)

        return _composed(evaluate, *given.values(), function_origin=Origin.SECRET if name == "secret" else Origin.DATA)

    def _bind(self, name: str, signature: Signature, arguments: Tree[Any] | None) -> dict[str, Expression]:
        """Compiles the arguments of a call, and matches them to the names of its parameters."""
        usage = f"write {name}({', '.join(signature.parameters)})"
        given: dict[str, Expression] = {}
        named = False
        for position, argument in enumerate(arguments.children if arguments else ()):
            keyword, tree = argument.children
            if keyword is None and named:
                raise TagError(f"an argument without a name follows a named one; {usage}")
            if keyword is None and position >= len(signature.parameters):
                raise TagError(f"too many arguments; {usage}")
            named = keyword is not None
            parameter = str(keyword) if named else signature.parameters[position]
            if parameter not in signature.parameters:
                raise TagError(f"the argument '{excerpt(parameter)}' is not supported; {usage}")
            if parameter in given:
                raise TagError(f"the argument '{parameter}' is given twice; {usage}")
            given[parameter] = self._compile(tree)
            if isinstance(literal := given[parameter].literal, str):
                if parameter in signature.checks:
                    signature.checks[parameter](literal)
                if name == "secret":
                    self.secrets.add(literal)
        for parameter in signature.parameters[: signature.required]:
            if parameter not in given:
                raise TagError(f"the argument '{parameter}' is missing; {usage}")
        return given
