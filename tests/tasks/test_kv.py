"""The tasks that read and write the KV store."""

import pytest

from assetd.app import kv
from assetd.model.errors import BadInput
from support.site import loaded, task


@pytest.fixture(scope="module")
def site(module_site):
    module_site.secret("TOKEN", "hunter2hunter2")
    module_site.configure(namespaces={"finance": {"allowedNamespaces": ["audit"]}}, limits={"taskOutputSize": "1KB"})
    with module_site.serving():
        yield module_site


def get(id, key, **properties):
    return task(id, "core.kv.Get", key=key, **properties)


def put(key, value, **properties):
    return task(key, "core.kv.Set", key=key, value=value, **properties)


def values(site, namespace):
    return {entry["key"]: entry["value"] for entry in site.call(kv.entries, namespace)}


def test_a_counter_counts(site):
    flow = site.load(get("before", "runs"), put("runs", "{{ (outputs.before.value ?? 0) + 1 }}"))
    assert [site.end(site.start(flow)).outputs["before"]["value"] for _ in range(3)] == [None, 1, 2]


def test_a_value_has_the_type_of_its_one_expression_or_its_kv_type(site):
    given = {
        "digits": ("{{ '007' | raw }}", None, "007"),
        "map": ("{{ {'a': {'b': [1]} } }}", None, {"a": {"b": [1]}}),
        "two": ("{{ 1 }}{{ 2 }}", None, "12"),
        "braces": ('{{ 1 }} {"a":{"b":1}}', None, '1 {"a":{"b":1}}'),
        "untyped": ('{"a": "{{ inputs.text }}"}', None, r'{"a": "\", \"b\": \""}'),
        "list": (
            '[{% for n in [1] %}"{{ inputs.text }}"{% if n > 1 %},{% endif %}{% endfor %}]',
            None,
            r'["\", \"b\": \""]',
        ),
        "brackets": ("[{{ inputs.text }}] [{{ 1 }}]", None, '[", "b": "] [1]'),
        "literal": (5, None, 5),
        "text": ("{{ 5 }}", "STRING", "5"),
        "whole": ("5", "NUMBER", 5),
        "fraction": ("0.5", "NUMBER", 0.5),
        "flag": ("TRUE", "BOOLEAN", True),
        "day": ("2026-03-01", "DATE", "2026-03-01"),
        "span": ("PT5M", "DURATION", "PT5M"),
        "json": ('{"a": "{{ inputs.text }}"}', "JSON", {"a": '", "b": "'}),
    }
    tasks = [put(key, value, kvType=type) for key, (value, type, _) in given.items()]
    site.play(*tasks, namespace="typed", inputs=[{"id": "text", "type": "STRING"}], given={"text": '", "b": "'})
    assert values(site, "typed") == {key: stored for key, (_, _, stored) in given.items()}


def test_get_looks_in_the_parents_of_its_own_namespace_only(site):
    site.call(kv.put, "top", "k", "inherited")
    strict = get("strict", "k", namespace="top.other", errorOnMissing=True)
    done = site.play(get("own", "k"), get("other", "k", namespace="top.other"), strict, namespace="top.team")
    assert (done.outputs["own"], done.outputs["other"]) == ({"value": "inherited"}, {"value": None})
    assert done.error == "strict: top.other has no key 'k'"


def test_a_value_that_may_not_be_stored_fails_the_task_and_changes_nothing(site):
    site.call(kv.put, "strict", "taken", "old")
    refused = {
        "overwrite is false": put("taken", "new", overwrite=False),
        "holds a secret": put("secret", "Bearer {{ secret('TOKEN') }}"),
        "not a valid NUMBER": put("number", "nan", kvType="NUMBER"),
        "not a valid BOOLEAN": put("flag", "yes", kvType="BOOLEAN"),
        "is null": put("nothing", "{{ null }}"),
        "limits.taskOutputSize": put("large", "x" * 2000),
        "allowedNamespaces": put("foreign", "x", namespace="finance.books"),
    }
    tasks = [one | {"allowFailure": True} for one in refused.values()]
    done = site.play(*tasks, put("free", "new", overwrite=False), namespace="strict")
    assert [cause for cause, one in refused.items() if cause not in str(done.errors[one["id"]])] == []
    assert (values(site, "strict"), values(site, "finance.books")) == ({"taken": "old", "free": "new"}, {})
    assert site.play(refused["allowedNamespaces"], namespace="audit").state == "SUCCESS"


@pytest.mark.parametrize("name", ["ttl", "kvDescription"])
def test_what_the_store_cannot_keep_is_refused_at_load(site, name):
    file = site.home / f"flows/{site.flow('refused', put('k', 'v', **{name: '{{ vars.x }}'}))}.yml"
    with pytest.raises(BadInput, match=f"{name}: assetd .* Remove it"):
        loaded(file.rename(site.home / "refused.yml"))
