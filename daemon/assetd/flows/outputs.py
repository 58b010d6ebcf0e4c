"""A flow's outputs, and the values that they have when an execution ends."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from assetd.expressions.templated import Templated
from assetd.flows.inputs import typed
from assetd.model.errors import BadInput
from assetd.model.fields import ANY_CASE, FROM_JSON_TEXT, Id, Model
from assetd.model.problems import Invalid, Problem
from assetd.model.values import as_text
from assetd.stores.address import BUCKET_SCHEME

_URI_START = {"URI": r"[a-zA-Z][a-zA-Z0-9+.-]*://", "FILE": f"(file:///|{BUCKET_SCHEME}://)"}


class _Value(Model):
    value: Any


class _JsonValue(Model):
    """Written as JSON text, it has the data that is printed into it escaped."""

    value: Annotated[Any, FROM_JSON_TEXT]


class Output(Model):
    id: Id
    type: Annotated[
        Literal["STRING", "INT", "FLOAT", "BOOL", "BOOLEAN", "JSON", "ARRAY", "DATE", "DATETIME", "URI", "FILE"],
        ANY_CASE,
    ]
    value: Any
    required: bool = True
    display_name: str | None = None
    description: str | None = None

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if self.value is None:
            raise Invalid([Problem(("value",), "is required. Add it")])
        if not self.rendered.templates:
            try:
                self.convert(self.value)
            except BadInput as error:
                raise Invalid([Problem(("value",), str(error))]) from None
        return self

    @cached_property
    def rendered(self) -> Templated[Any]:
        """The templates of `value`."""
        return Templated(_JsonValue if self.type in ("JSON", "ARRAY") else _Value, {"value": self.value})

    def convert(self, value: Any) -> Any:
        """The rendered value as the output's type. Raises BadInput if it is not of that type."""
        text = as_text(value)
        if self.type in _URI_START and not re.fullmatch(rf"{_URI_START[self.type]}\S+", text):
            raise BadInput(f"{text!r:.80} is not a valid {self.type}")
        return typed(self.type, text)
