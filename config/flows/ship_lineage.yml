id: ship_lineage
namespace: example
description: Ships new lineage every hour, and whenever you run `assetd ship`.

triggers:
  - id: hourly
    type: io.kestra.plugin.core.trigger.Schedule
    cron: "@hourly"
    recoverMissedSchedules: LAST

tasks:
  - id: ship
    type: io.kestra.plugin.ee.assets.AssetShipper
    assetExporters:
      # Files go to `exports` in the state directory.
      - id: ion
        type: io.kestra.plugin.ee.assets.FileAssetExporter
        logFilePrefix: lineage
      - id: json
        type: io.kestra.plugin.ee.assets.FileAssetExporter
        logFilePrefix: lineage
        format: JSON
