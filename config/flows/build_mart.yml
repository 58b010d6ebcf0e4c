id: build_mart
namespace: example
description: Rebuilds the revenue mart whenever a staging table is written.

triggers:
  - id: on_staging
    type: io.kestra.plugin.ee.assets.EventTrigger
    events: [CREATED, UPDATED]
    namespace: example
    assetType: io.kestra.plugin.ee.assets.Table
    metadataQuery:
      - {field: layer, type: EQUAL_TO, value: staging}

tasks:
  - id: build
    type: io.kestra.plugin.jdbc.duckdb.Queries
    url: jdbc:duckdb:warehouse.duckdb
    sql: |
      CREATE OR REPLACE TABLE revenue AS
      SELECT product, sum(amount) AS revenue FROM {{ trigger.asset.metadata.name }} GROUP BY product;
    assets:
      inputs:
        - id: "{{ trigger.asset.id }}"
      outputs:
        - id: warehouse.revenue
          type: io.kestra.plugin.ee.assets.Table
          namespace: example
          description: Revenue by product.
          metadata:
            name: revenue
            layer: mart   # not `staging`, so this write does not start the flow again

  - id: tell
    type: io.kestra.plugin.core.log.Log
    message: "Built the mart because {{ trigger.asset.id }} was {{ trigger.asset.event }}"
