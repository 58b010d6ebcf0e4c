"""JSON Schemas of the config and of flows, for editors."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from assetd.config.settings import Config
from assetd.flows import plugins
from assetd.flows.flow import Flow
from assetd.flows.steps import (
    AssetOptions,
    Checks,
    Common,
    Guards,
    Inputs,
    Outputs,
    Schemas,
    nested_properties,
    task_type,
)
from assetd.flows.triggers import TYPES, trigger_type
from assetd.model.values import Json

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_EXPRESSION = {"type": "string", "pattern": r"\{[{%]"}


def config_schema() -> Json:
    schema: Json = _for_editors(Config.model_json_schema())
    return {"$schema": _DIALECT, **schema}


def flow_schema() -> Json:
    kinds: dict[str, dict[str, Any]] = {
        "task": {name: task_type(name) for name in plugins.installed("assetd.tasks")},
        "exporter": {name: plugins.find("assetd.exporters", name) for name in plugins.installed("assetd.exporters")},
        "trigger": {name: trigger_type(name) for name in TYPES},
    }
    shared: list[type[BaseModel]] = [Flow, Common, Guards, AssetOptions, Inputs, Outputs, Schemas, Checks]
    holders = {model: nested for model in kinds["task"].values() if (nested := nested_properties(model))}
    models = [*shared, *holders.values(), *(model for by_type in kinds.values() for model in by_type.values())]
    refs, schema = models_json_schema([(model, "validation") for model in models])
    definitions = schema["$defs"]

    def of(model: type[BaseModel]) -> Any:
        return definitions[refs[model, "validation"]["$ref"].rpartition("/")[2]]

    block = {
        name: one
        for part in (Inputs, Outputs, Schemas, Checks, AssetOptions)
        for name, one in of(part)["properties"].items()
    }
    every_task = of(Common)["properties"] | of(Guards)["properties"]
    every_task["assets"] = {"type": "object", "properties": block, "additionalProperties": False}
    for model in kinds["task"].values():
        lists = of(holders[model])["properties"] if model in holders else {}
        of(model)["properties"] = every_task | of(model)["properties"] | lists
    for kind, by_type in kinds.items():
        definitions[kind] = {
            "type": "object",
            "required": ["id", "type"],
            "properties": {"type": {"enum": sorted(by_type)}},
            "allOf": [
                {"if": {"properties": {"type": {"const": name}}}, "then": refs[model, "validation"]}
                for name, model in by_type.items()
            ],
        }
    adapted = {
        name: definition if name in kinds else _for_editors(definition) for name, definition in definitions.items()
    }
    return {"$schema": _DIALECT, **refs[Flow, "validation"], "$defs": adapted}


def _for_editors(schema: Any) -> Any:
    """Links the plug-ins in, and allows an expression for any value and a single item for a list."""
    if isinstance(schema, list):
        return [_for_editors(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if schema.keys() == {"$comment"}:
        return {"$ref": f"#/$defs/{schema['$comment']}"}
    if "$comment" in schema.get("items", {}):  # A choice here would blur every error inside the list.
        return schema | {"items": _for_editors(schema["items"])}
    schema = {key: value if key == "default" else _for_editors(value) for key, value in schema.items()}
    if schema.get("type") == "array":
        return {"anyOf": [schema, schema.get("items", {}), _EXPRESSION]}
    if schema.get("type") == "string" and "enum" not in schema:
        return schema | {"type": ["string", "number", "boolean"]}
    is_value = schema.get("type") in ("string", "boolean", "integer", "number") or (
        schema.get("type") == "object" and "properties" not in schema
    )
    return {"anyOf": [schema, _EXPRESSION]} if is_value else schema
