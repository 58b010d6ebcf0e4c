"""The pages on guarantees and operations name what exists."""

import ast
import re

from support.site import ROOT


def test_every_test_that_the_guarantees_name_exists():
    page = (ROOT / "docs/guarantees.md").read_text()
    files = {str(file.relative_to(ROOT / "tests")): file.read_text() for file in ROOT.glob("tests/*/test_*.py")}
    named = re.findall(r"`(\w+/test_\w+\.py)::(\w+)`", page)

    assert len(named) == page.count("::") > 0
    assert [(file, test) for file, test in named if f"def {test}(" not in files.get(file, "")] == []


def test_the_documented_log_events_are_those_in_the_source():
    section = (ROOT / "docs/operations.md").read_text().partition("### Events")[2].partition("\n## ")[0]
    documented = {name for cell in re.findall(r"^\| (`.*?) \|", section, re.M) for name in re.findall("`(.*?)`", cell)}
    logged = set()
    for file in [*ROOT.glob("daemon/**/*.py"), *ROOT.glob("exporters/**/*.py")]:
        for node in ast.walk(ast.parse(file.read_text())):
            match node:
                case ast.Call(func=call, args=[name, *_]) if re.search(r"log(ger)?\b|^write$", ast.unparse(call)):
                    logged |= set(re.findall(r"^'([a-z]+\.[a-z_]+)'$", ast.unparse(name)))
                case ast.Assign(targets=[ast.Name("event")], value=ast.IfExp() as choice):
                    logged |= set(re.findall(r"'([a-z]+\.[a-z_]+)'", ast.unparse(choice)))

    assert documented == logged
