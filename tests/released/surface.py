"""What a program can see of an assetd, asked from outside. The same code asks a release and today's commit."""

import json
import re
import subprocess
from collections import defaultdict

from support.api import ASSETS, LINEAGE, REPORTS, Api, event
from support.shipping import shipped
from support.site import TABLE, report

# Prints the help of every command, from one process.
_HELP = """
import contextlib, io, json, re, sys
from importlib.metadata import entry_points
main, helps, commands = entry_points(group="console_scripts")["assetd"].load(), {}, [[]]
for command in commands:
    sys.argv = ["assetd", *command, "--help"]
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main()
    helps[" ".join(["assetd", *command])] = text.getvalue()
    listed = text.getvalue().partition("─ Commands ─")[2].partition("╰")[0]
    commands += [[*command, name] for name in re.findall(r"^│ ([a-z][a-z-]*) ", listed, re.M)]
print(json.dumps(helps))
"""
_READING = [
    "asset list",
    "asset show locked",
    "asset usages a",
    "asset graph a",
    "event list",
    "execution list",
    "flow list",
    "kv list",
    "parked list",
]
_WORKING = [
    "status",
    "explain acme.join a",
    "replay acme.paused --since P1D --force --dry-run",
    "kv get acme answer",
    "asset set new --type Table",
    "flow run acme.quiet",
]


def stored_answers(site):
    """What the commands say of a snapshot, before any work is done on it."""
    answers = {command: site.json(*command.split()) for command in _READING}
    [waiting] = [one["id"] for one in answers["execution list"] if one["flowId"] == "retried"]
    return answers | {f"execution {verb}": site.json("execution", verb, waiting) for verb in ("show", "logs")}


def names(site, tree):
    """For each command, type, route and so on, the names that it takes or gives. This works on a restored snapshot."""
    found = defaultdict(set)
    env = site.env | {"COLUMNS": "500", "PYTHONIOENCODING": "utf-8"}
    helps = subprocess.run([site.command[0], "-c", _HELP], env=env, capture_output=True, check=True).stdout
    for command, text in json.loads(helps).items():
        first_cells = " ".join(re.findall(r"^│[ *]*(\S+(?: \S+)*)", text, re.M))
        found[command] |= set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", first_cells))
    for kind in ("config", "flow"):
        schema = json.loads(site.cli("schema", kind).stdout)
        for owner, key in _keys(schema, schema["$defs"], kind):
            found[f"keys of {owner}"].add(key)
    for name, fields in _log_events(tree):
        found[f"log event {name}"] |= fields
    manual = "".join(page.read_text() for page in tree.glob("docs/*.md") if page.name != "architecture.md")
    for row in site.sql(_FUNCTIONS):
        found["SQL functions"] |= {row["signature"]} if f"assetd.{row['name']}(" in manual else set()

    for command in _WORKING:
        found[f"JSON of {command}"] |= _fields(site.json(*command.split()))
    found["JSON of report"] |= _fields(site.json("report", input=json.dumps(report("b"))))
    api = Api(site.daemon())
    site.ended("acme.join")
    site.ended("acme.hourly")
    site.ended("acme.stale")
    found["JSON of executions"] |= _fields(site.json("execution", "list"))
    found["JSON of export files"] |= _fields(shipped(site, "exports"))
    for name, value in _answers_of(api):
        found[f"JSON of {name}"] |= _fields(value)
    for path, operations in api.get("/openapi.json")["paths"].items():
        for method, operation in operations.items():
            found[f"route {method.upper()} {path}"] |= {one["name"] for one in operation.get("parameters", ())}
    for path in ("/", "/assets", "/assets/a", "/executions", f"/executions/{site.executions()[0]['id']}"):
        api("GET", path)
    for name, labels in re.findall(r"^(assetd_\w+)(\S*) ", api("GET", "/metrics").body.decode(), re.M):
        found[f"metric {name}"] |= set(re.findall(r'(\w+)="', labels))
    return dict(found)


_FUNCTIONS = """
SELECT proname AS name, format('%s(%s)', proname, pg_get_function_identity_arguments(oid)) AS signature
FROM pg_proc WHERE pronamespace = 'assetd'::regnamespace
"""


def _answers_of(api):
    wrong = {"outputs": []}
    yield "POST reports", api.post(REPORTS, report("locked"))
    yield "POST reports, partly wrong", api.post(REPORTS, [report("c"), wrong], status=400)
    yield "POST lineage", api.post(LINEAGE, event("COMPLETE", "one", outputs=["t"]))
    yield "POST lineage/batch", api.post(f"{LINEAGE}/batch", [event("START", "two"), wrong])
    yield "POST assets", api.post(ASSETS, {"id": "posted", "type": TABLE})
    yield "PUT assets", api("PUT", f"{ASSETS}/posted", {"description": "Changed"}).json
    yield "POST lock", api.post(f"{ASSETS}/posted/lock", {"ttl": "PT1H"})
    for path in ("posted", "a/dependencies", "search?size=1", "usages/search?size=1"):
        yield f"GET {path}", api.get(f"{ASSETS}/{path}")
    for path in ("/healthz", "/readyz"):
        yield f"GET {path}", api.get(path)


def _fields(value, path=""):
    """The dotted paths of a JSON value. The keys of metadata are the user's."""
    if isinstance(value, list):
        return {field for item in value for field in _fields(item, path)}
    if not isinstance(value, dict) or path.endswith("metadata."):
        return set()
    return {field for key, item in value.items() for field in (path + key, *_fields(item, f"{path}{key}."))}


def _keys(schema, definitions, owner, path="", opened=()):
    """The keys and choices of a JSON Schema, each with the type of task, trigger or exporter that has it."""
    if (name := schema.get("$ref", "").rpartition("/")[2]) and name not in opened:
        yield from _keys(definitions[name], definitions, owner, path, (*opened, name))
    if "if" in schema:
        yield from _keys(schema["then"], definitions, schema["if"]["properties"]["type"]["const"], "", opened)
    yield from ((owner, f"{path[:-1]}={choice}") for choice in schema.get("enum", ()) if "." not in str(choice))
    for key, inner in schema.get("properties", {}).items():
        yield owner, path + key
        yield from _keys(inner, definitions, owner, f"{path}{key}.", opened)
    parts = [schema.get("items"), schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()]
    for inner in (*parts, *schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
        yield from _keys(inner, definitions, owner, path, opened) if isinstance(inner, dict) else ()


def _log_events(tree):
    """From the manual, which test_promises.py holds to the source."""
    section = (tree / "docs/operations.md").read_text().partition("### Events")[2].partition("\n## ")[0]
    for events, fields in re.findall(r"^\| (`.*?) \|(.*?)\|", section, re.M):
        for name in re.findall("`(.*?)`", events):
            yield name, set(re.findall(r"\w+", fields)) - {"or"}
