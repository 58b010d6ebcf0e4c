"""Reports and questions about the graph, through the actions in the test's own process."""

import json

from assetd.app import assets, lineage, reports, status
from assetd.model.actors import Actor
from assetd.model.errors import AssetdError
from assetd.model.reports import parse_report
from assetd.service.deploy import deploy
from support.postgres import run
from support.site import OPERATOR, ROOT, loaded

TEAM = Actor("token:team", scope=("acme",), access="write")


def apply(site, *given, actor=OPERATOR):
    """The receipts of plain reports, or of OpenLineage events."""
    if "producer" in given[0]:
        receipts = site.call(reports.apply_openlineage, list(given), actor=actor)
    else:
        receipts = site.call(reports.apply, [parse_report(one, 0, site.config.limits) for one in given], actor=actor)
    assert [one for one in receipts if isinstance(one, AssetdError)] == []
    return receipts


def recorded(name):
    return [json.loads(line) for line in (ROOT / f"tests/data/{name}.jsonl").read_text().splitlines()]


def store_flows(site):
    run(deploy(site.runtime, loaded(site.home / "flows")))


def schema(asset, **columns):
    """A column is its type, or its type and then its sources as `asset.column`."""

    def column(name, given):
        type, *sources = [given] if isinstance(given, str) else given
        pairs = (source.rsplit(".", 1) for source in sources)
        return {"name": name, "type": type, "from": [{"asset": one, "column": of} for one, of in pairs]}

    return {"asset": asset, "columns": [column(*one) for one in columns.items()]}


def fields(**columns):
    """OpenLineage's schema facet."""
    return {"fields": [{"name": name, "type": type} for name, type in columns.items()]}


def table_link(name, namespace="hive://metastore:9083"):
    """OpenLineage's symlinks facet."""
    return {"identifiers": [{"namespace": namespace, "name": name, "type": "TABLE"}]}


def shown(site, name, **options):
    return site.call(assets.show, name, **options)


def ids(site):
    return [row["id"] for row in site.sql("SELECT id FROM assetd.assets ORDER BY id")]


def hops(site, name, **options):
    """The pairs of assets that the graph joins, in both directions from one."""
    found = site.call(lineage.graph, name, **options)["hops"]
    return {(hop["source"], hop["target"]) for hop in found if hop["source"] and hop["target"]}


def impact(site, name, **options):
    return [(one["depth"], one["id"], one["column"]) for one in site.call(lineage.impact, name, **options)]


def warnings(site):
    return [(one["kind"], *one["assets"]) for one in site.call(status.show)["warnings"]]
