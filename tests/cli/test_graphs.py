"""The graph in a terminal."""

from support.site import feeds


def test_the_graph_prints_as_a_tree_mermaid_or_dot_and_copes_with_a_cycle(site):
    site.report(feeds("raw", "a"), feeds("a", "b", flowId='say "hi"'), feeds("b", "a", flowId="back"))

    assert site.cli("asset", "graph", "raw").stdout.splitlines() == [
        "raw [External]",
        "Downstream",
        "└─ a [Table]  via acme.outside",
        '   └─ b [Table]  via acme.say "hi"',
        "      └─ a [Table]  via acme.back  (shown elsewhere)",
    ]
    mermaid = site.cli("asset", "graph", "raw", "--format", "mermaid").stdout
    assert '(["acme.say #34;hi#34;"])' in mermaid
    dot = site.cli("asset", "graph", "raw", "--format", "dot").stdout
    assert r'label="acme.say \"hi\""' in dot
    assert mermaid.count(" --> ") == dot.count(" -> ") == 6
    cut = site.cli("asset", "graph", "raw", "--depth", "1", "--json")
    assert '"truncated":true' in cut.stdout
