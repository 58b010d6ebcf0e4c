"""OpenLineage events in, from files."""

import json
import re


def test_real_producers_events_give_the_stated_number_of_writes_also_when_sent_twice(site, shared):
    stated = dict(re.findall(r"^\| `([\w-]+)` \| (\d+) \|", (shared / "openlineage/README.md").read_text(), re.M))
    found = {}
    for file in sorted((shared / "openlineage/events").iterdir()):
        site.sql.script(
            "TRUNCATE assetd.assets, assetd.asset_events, assetd.openlineage_runs, assetd.receipts, assetd.openlineage_outputs"
        )
        site.cli("report", "--openlineage", file)
        once = site.events()
        site.cli("report", "--openlineage", file)
        assert site.events() == once, file.name
        outputs = {(d["namespace"], d["name"]) for line in file.open() for d in json.loads(line).get("outputs") or []}
        rows = site.sql("SELECT asset -> 'metadata' AS m FROM assetd.asset_events WHERE kind IN ('CREATED', 'UPDATED')")
        found[file.stem] = sum(
            (row["m"]["openlineage_namespace"], row["m"]["openlineage_name"]) in outputs for row in rows
        )
    print(found, site.events()[:3])
    assert len(stated) == 9
    assert {name: found[name] for name in stated} == {name: int(count) for name, count in stated.items()}
