import json

from support.site import task


def to_files(id="files", **properties):
    return task(id, "ee.assets.FileAssetExporter", **{"format": "JSON", "directory": id} | properties)


def to_endpoint(uri, **properties):
    return task("ol", "ee.openlineage.OpenLineageAssetExporter", uri=uri, retryFor="PT0.1S", **properties)


def shipper(site, *exporters, flow="ship", **properties):
    return site.flow(flow, task("ship", "ee.assets.AssetShipper", assetExporters=list(exporters), **properties))


def published(site, directory="files"):
    return sorted((site.home / site.settings["stateDir"] / directory).glob("[!.]*"))


def shipped(site, directory="files"):
    return [json.loads(line) for file in published(site, directory) for line in file.read_bytes().splitlines()]


def positions(events):
    return [event["position"] for event in events]
