import pytest

from assetd.expressions import Template
from assetd.expressions.reads import reads


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ inputs.a['b-c'].d }} {# inputs.e #}{% raw %}{{ inputs.f }}{% endraw %}", {"a.b-c.d": "ALWAYS"}),
        ("{{ inputs.a[inputs.b].c }}", {"a": "ALWAYS", "b": "ALWAYS"}),
        ("{{ \"#{inputs.a}\" ~ 'inputs.b' ~ kv(key=inputs.c).d }}", {"a": "ALWAYS", "c": "ALWAYS"}),
        ("{{ (inputs.a | upper) ?? inputs.b }}", {"a": "NEVER", "b": "SOMETIMES"}),
        ("{{ inputs.a | trim | default(inputs.b) }}", {"a": "NEVER", "b": "ALWAYS"}),
        ("{{ inputs.a is not defined or inputs.b is null }}", {"a": "NEVER", "b": "SOMETIMES"}),
        ("{{ inputs.a is null ? inputs.b : inputs.c }}", {"a": "ALWAYS", "b": "SOMETIMES", "c": "SOMETIMES"}),
        ("{{ inputs.a | date(inputs.b) }}", {"a": "ALWAYS", "b": "SOMETIMES"}),
        (
            "{% if inputs.a %}{% elseif inputs.b %}{% else %}{{ inputs.c }}{% endif %}{% set x = inputs.d %}",
            {"a": "ALWAYS", "b": "SOMETIMES", "c": "SOMETIMES", "d": "ALWAYS"},
        ),
        ("{% for x in inputs.a %}{{ x.id ~ inputs.b }}{% endfor %}", {"a": "ALWAYS", "b": "SOMETIMES"}),
        ("{% set inputs = {'a': 1} %}{{ inputs.a }}{% for outputs in [] %}{{ outputs.b }}{% endfor %}", {}),
    ],
)
def test_each_read_says_when_its_lack_fails_the_rendering(source, expected):
    assert {".".join(read.keys): read.need.name for read in reads(Template(source))} == expected
