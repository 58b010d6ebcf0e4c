"""The OpenAPI document."""

import re
from collections.abc import Sequence
from importlib.metadata import version

from pydantic.json_schema import models_json_schema

from assetd.model.assets import Declaration
from assetd.model.reports import Report
from assetd.model.values import Json
from assetd.web.assets import LockRequest
from assetd.web.routes import Route

_TEXT, _NUMBER, _MAP, _FLAG = ({"type": name} for name in ("string", "integer", "object", "boolean"))
_TEXT_OR_NULL = {"type": ["string", "null"]}


def _ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _object(**properties: object) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _with(schema: Json, **optional: object) -> Json:
    return schema | {"properties": schema["properties"] | optional}


def _array(items: Json) -> Json:
    return {"type": "array", "items": items}


def _schemas() -> Json:
    inputs = [(model, "validation") for model in (Report, Declaration, LockRequest)]
    schemas: Json = models_json_schema(inputs, ref_template="#/components/schemas/{model}")[1]["$defs"]  # type: ignore[arg-type]
    refused = _array(_object(id=_TEXT, reason=_TEXT))
    position = {"type": ["integer", "null"], "description": "Of the lineage event, or null if there is none."}
    left_out = {"description": "What was left out of an event that was taken all the same."}
    optional = dict.fromkeys(("namespace", "displayName", "description"), _TEXT_OR_NULL)
    return schemas | {
        "Changes": schemas["Declaration"] | {"title": "Changes", "required": []},
        "Reports": {"oneOf": [_ref("Report"), _array(_ref("Report"))]},
        "Receipt": _with(
            _object(position=position, duplicate=_FLAG, refused=refused), warnings=_array(_TEXT) | left_out
        ),
        "Receipts": {"oneOf": [_ref("Receipt"), _array(_ref("Receipt"))]},
        "OpenLineageEvent": _MAP | {"description": "A RunEvent, a JobEvent or a DatasetEvent of OpenLineage."},
        "OpenLineageEvents": _array(_ref("OpenLineageEvent")),
        "BatchResult": _with(
            _object(
                status={"enum": ["success", "partial_success"]},
                summary=_object(received=_NUMBER, successful=_NUMBER, failed=_NUMBER),
                failed_events=_array(_object(index=_NUMBER, reason=_TEXT, retriable=_FLAG)),
                refused=refused,
            ),
            warnings=_array(_object(index=_NUMBER, warning=_TEXT)) | left_out,
        ),
        "Asset": _object(id=_TEXT, type=_TEXT, metadata=_MAP, created=_TEXT, updated=_TEXT, tenantId=_TEXT, **optional),
        "Lock": _object(owner=_TEXT, lockedUntil=_TEXT),
        "Page": _object(results=_array(_MAP), total=_NUMBER),
        "Graph": _object(
            nodes=_array(_object(uid=_TEXT, namespace=_TEXT_OR_NULL, id=_TEXT, type={"enum": ["ASSET", "FLOW"]})),
            edges=_array(_object(source=_TEXT, target=_TEXT, relation={"enum": ["UPSERT", "USED_BY"]})),
            truncated=_FLAG,
        ),
        "Probe": _object(status=_TEXT),
        "Metrics": _TEXT,
        "Problem": _object(title=_TEXT, status=_NUMBER, detail=_TEXT),
    }


def _operation(route: Route) -> Json:
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": _TEXT} for name in re.findall(r"{(\w+)}", route.path)
    ]
    in_query = [
        {"name": name, "in": "query", "description": text, "schema": _TEXT} for name, text in route.query.items()
    ]
    media_type = "text/plain" if route.gives == "Metrics" else "application/json"
    done = {"description": "Done"} | ({"content": {media_type: {"schema": _ref(route.gives)}}} if route.gives else {})
    failed = {"description": "An error", "content": {"application/problem+json": {"schema": _ref("Problem")}}}
    operation: Json = {
        "summary": route.handler.__doc__,
        "parameters": in_path + in_query,
        "responses": {"204" if route.method == "DELETE" else "200": done, "default": failed},
    }
    if route.takes:
        operation["requestBody"] = {"content": {"application/json": {"schema": _ref(route.takes)}}}
    return operation | ({"security": []} if route.public else {})


def document(routes: Sequence[Route]) -> Json:
    paths: Json = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route)
    return {
        "openapi": "3.1.0",
        "info": {"title": "assetd", "version": version("assetd"), "description": "An answer of 2xx means committed."},
        "paths": paths,
        "security": [{"token": []}, {}],
        "components": {"schemas": _schemas(), "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }
