"""The OpenAPI document, made from the types of the routes' actions and handlers."""

from collections.abc import AsyncIterator, Sequence
from importlib.metadata import version
from typing import Any, get_args, get_origin

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from assetd.model.values import Json
from assetd.web.problems import ProblemJson
from assetd.web.routes import Route
from assetd.web.streams import JSON_LINES

_REFERENCE = "#/components/schemas/{model}"
_TEXT = {"type": "string"}


class _Generator(GenerateJsonSchema):
    def normalize_name(self, name: str) -> str:
        return super().normalize_name(name).removesuffix("Json")


class _Schemas:
    """Makes JSON Schemas, and gathers the named ones that they refer to."""

    def __init__(self) -> None:
        self.named: Json = {}

    def inline(self, kind: Any) -> Json:
        schema = TypeAdapter(kind).json_schema(ref_template=_REFERENCE, schema_generator=_Generator)
        for name, definition in schema.pop("$defs", {}).items():
            self.add(name, definition)
        return schema

    def of(self, kind: Any) -> Json:
        """The schema of a type, as a reference if the type has a name."""
        items: Json = self.inline(list[kind])["items"]
        return items

    def add(self, name: str, schema: Json) -> Json:
        assert self.named.setdefault(name, schema) == schema, f"two types are called {name}"
        return {"$ref": _REFERENCE.format(model=name)}


def _operation(route: Route, schemas: _Schemas) -> Json:
    request = schemas.inline(route.signature.model)
    fields, required = request["properties"], request.get("required", [])
    parameters = [_parameter(name, "path", fields.pop(name, _TEXT), required=True) for name in route.in_path]
    parameters += (_parameter(name, "query", _TEXT | {"description": text}) for name, text in route.query.items())
    parameters += (_parameter(name, "header", _TEXT | {"description": text}) for name, text in route.headers.items())
    body = schemas.of(route.takes) if route.takes else None
    if route.has_json_body:
        body = request | {"required": [name for name in required if name in fields]}
    else:
        parameters += (_parameter(name, "query", field, required=name in required) for name, field in fields.items())

    failed = {"description": "An error", "content": {"application/problem+json": {"schema": schemas.of(ProblemJson)}}}
    done: Json = {"204": {"description": "Done"}}
    if gives := route.gives or route.signature.result:
        is_stream = get_origin(gives) is AsyncIterator
        media_type, gives = (JSON_LINES, get_args(gives)[0]) if is_stream else (route.media, gives)
        done = {"200": {"description": "Done", "content": {media_type: {"schema": schemas.of(gives)}}}}
    operation: Json = {
        "summary": route.signature.summary,
        "parameters": parameters,
        "responses": done | {"default": failed},
    }
    if body:
        operation["requestBody"] = {"content": {"application/json": {"schema": body}}}
    return {**operation, "security": []} if route.public else {**operation, "x-access": route.access}


def _parameter(name: str, place: str, schema: Json, *, required: bool = False) -> Json:
    described = {"description": schema.pop("description")} if "description" in schema else {}
    return {"name": name, "in": place, "required": required, **described, "schema": schema}


def document(routes: Sequence[Route]) -> Json:
    paths: Json = {}
    schemas = _Schemas()
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "assetd", "version": version("assetd"), "description": "An answer of 2xx means committed."},
        "paths": paths,
        "security": [{"token": []}, {}],
        "components": {"schemas": schemas.named, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }
