"""Files that scripts keep, and files that they are given by URI."""

import pytest

from support.site import shell, stored, table, task

MAKE = shell("make", 'echo hello > "it\'s é.csv"', outputFiles=["*.csv"])
URI = """{{ outputs.make.outputFiles["it's é.csv"] }}"""


@pytest.fixture(scope="module")
def site(module_site):
    with module_site.serving():
        yield module_site


def python(id, script, **properties):
    return task(id, "scripts.python.Script", script=script, **properties)


def test_a_uri_in_a_script_becomes_the_path_of_a_copy(site):
    done = site.play(
        MAKE,
        shell("moves", "cd /", f'cat "{URI}"', f"rm {URI}", beforeCommands=[f"cat {URI}"]),
        task("script", "scripts.shell.Script", script=f"cat {URI}", outputFiles=["**"]),
        python("quoted", f"print(open('{URI}').read(), end='')"),
        python("listed", "for path in {{ outputs.make.outputFiles }}.values(): print(open(path).read(), end='')"),
        shell("upload", f"cat {URI}  # for curl -T"),
    )
    assert (done.state, done.log, done.outputs["script"]["outputFiles"]) == ("SUCCESS", ["hello"] * 6, {})


def test_a_path_is_safe_in_a_state_directory_whose_name_needs_quotes(new_site):
    site = new_site()
    site.configure(stateDir="my state's")
    assert site.messages(site.run(site.flow("use", MAKE, shell("use", f"cat {URI}")))["id"]) == ["hello"]


def test_data_gets_no_path_to_a_file_that_no_task_made(site):
    uris = [f"{site.home.as_uri()}/state/files/{rest}" for rest in ("../../assetd.yaml", "gone", "%00", "x" * 300)]
    say = shell("say", "echo {{ inputs.x }}")
    assert site.play(say, inputs=[{"id": "x", "type": "STRING"}], given={"x": " ".join(uris)}).log == [" ".join(uris)]


def test_a_script_that_is_written_for_uris_still_gets_them(site):
    plain = "{{ outputs.make.outputFiles.a }}"
    done = site.play(
        shell("make", "echo hello > a", outputFiles=["a"]),
        shell("strip", f"u={plain}", 'cat "${u#file://}"'),
        shell("cut", f"cat $(echo {plain} | cut -c8-)"),
        shell("filter", "cat {{ outputs.make.outputFiles.a | slice(7) }}"),
        shell("env", 'cat "${U#file://}"', env={"U": plain}),
        shell("curl", "curl() { : http; echo $2 | grep -q ^f && echo hello; }", f"curl -s {plain}"),
        shell(
            "pipe", "curl() { : http; echo $1 | grep -q ^f && echo hello || cat; }", f"curl {plain} | curl http://up"
        ),
        shell("scheme", f"u={plain}", 'case $u in file:*) cat "${u#file:}"; esac'),
        python("split", f"print(open('{plain}'.split('//')[1]).read(), end='')"),
        python("sqlite", f"def connect(u, uri): print(u[:4].replace('file', 'hello'))\nconnect('{plain}', uri=True)"),
        shell(
            "file", f"python3 a.py {plain}", inputFiles={"a.py": "import sys; print(*open(sys.argv[1][7:]), end='')"}
        ),
        python("slice", f"print(open('{plain}'[7:]).read(), end='')"),
        python("opens", f"from urllib.request import urlopen\nprint(urlopen('{plain}').read().decode(), end='')"),
    )
    assert (done.state, done.log.count("hello")) == ("SUCCESS", 12)


def test_a_script_that_passes_a_file_on_names_its_uri_and_not_the_copy(site):
    script = f"from kestra import Kestra\nKestra.outputs(dict(file='{URI}'))"
    entry = table("passed", path="{{ outputs.relay.vars.file }}")
    done = site.play(MAKE, python("relay", script, assets={"outputs": [entry]}))
    assert [site.asset("passed")["metadata"]["path"]] == list(done.outputs["make"]["outputFiles"].values())


def test_output_files_takes_choices_in_braces(site):
    def keeps(id, *patterns):
        files = "mkdir d; touch a.csv b.json c.txt d/e.csv 'f{1}' 'g{1,2}'"
        return shell(id, files, outputFiles=list(patterns), allowFailure=True)

    done = site.play(
        keeps("kept", "*.{csv,json}", "{d,x}/e.{csv,}", "none.{a,b}", "f{1}", "g{1,2}"),
        keeps("outside", "{..,d}/*"),
        keeps("many", "{a,b}" * 40),
    )
    assert list(done.outputs["kept"]["outputFiles"]) == ["a.csv", "b.json", "d/e.csv", "f{1}", "g{1,2}"]
    assert "inside the working directory" in done.errors["outside"] and "1000 choices" in done.errors["many"]


@pytest.mark.parametrize("glob", ["**.csv", "**/*.csv", "{**.csv,none}"])
def test_two_stars_find_files_at_any_depth(site, glob):
    done = site.play(shell("kept", "mkdir d; touch a.csv d/b.csv c.txt", outputFiles=[glob]))
    assert (done.state, list(done.outputs["kept"]["outputFiles"])) == ("SUCCESS", ["a.csv", "d/b.csv"])


def test_a_glob_that_cannot_be_used_is_named_and_hides_no_failure(site):
    tasks = [shell(f"t{n}", "true", outputFiles=[glob], allowFailure=True) for n, glob in enumerate(("a**b", "{.,x}"))]
    done = site.play(*tasks, shell("broken", "exit 3", outputFiles=["a**b"]))
    assert [done.errors[id].partition(" is ")[0] for id in ("t0", "t1")] == [
        "outputFiles: 'a**b'",
        "outputFiles: '{.,x}'",
    ]
    assert (done.error, done.outputs["broken"]["exitCode"]) == ("broken: the process exited with status 3", 3)


def test_a_script_that_fails_keeps_the_files_that_it_wrote(site):
    broken = shell("broken", "echo why > report", "exit 3", outputFiles=["report", "result"])
    done = site.play(broken, errors=[shell("show", "cat {{ outputs.broken.outputFiles.report }}")])
    assert (done.error, done.log[-1]) == ("broken: the process exited with status 3", "why")


def test_output_files_in_an_expression_gives_the_path_of_a_plain_name(site):
    done = site.play(
        shell("shell", "cd /", "echo 1 > {{ outputFiles.out }}", outputFiles=["out", "*.csv"]),
        python("python", "open({{ outputFiles['main.txt'] }}, 'w').write('1\\n')", outputFiles="{{ flow.id }}.txt"),
        task(
            "sql", "jdbc.duckdb.Query", sql="COPY (SELECT 1) TO '{{ outputFiles.t }}' (HEADER false)", outputFiles="t"
        ),
    )
    uris = [uri for outputs in done.outputs.values() for uri in outputs["outputFiles"].values()]
    assert [stored(uri).read_text() for uri in uris] == ["1\n"] * 3


def test_a_boolean_is_spelled_as_python_in_code_and_as_it_was_elsewhere(site):
    script = "is_true = {{ vars.on }}\n"
    script += "print(is_{{ vars.on }}, {{ 1 > 2 }}, '{{ vars.on }}', {{ vars.map }}, {{ vars.code }})"
    variables = {"on": True, "map": {"true": [False, None]}, "code": "1 + 1"}
    done = site.play(
        python("python", script), shell("shell", "echo {{ vars.on }} '{{ vars.map }}'"), variables=variables
    )
    assert done.log == ["True False true {'true': [False, None]} 2", 'true {"true":[false,null]}']
