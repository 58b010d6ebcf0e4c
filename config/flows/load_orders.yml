id: load_orders
namespace: example
description: Loads a few orders into a staging table.

tasks:
  - id: load
    type: io.kestra.plugin.jdbc.duckdb.Queries
    url: jdbc:duckdb:warehouse.duckdb   # a relative path starts in the state directory
    sql: |
      CREATE OR REPLACE TABLE staged_orders AS
      FROM (VALUES (1, 'tea', 12), (2, 'coffee', 30), (3, 'tea', 8)) AS shop (id, product, amount);
      SELECT count(*) AS orders FROM staged_orders;
    fetchType: FETCH_ONE
    # Rendered after the task, so it can read the task's outputs.
    assets:
      inputs:
        - id: shop.orders
      outputs:
        - id: warehouse.staged_orders
          type: io.kestra.plugin.ee.assets.Table
          namespace: example
          metadata:
            name: staged_orders
            layer: staging
            rowCount: "{{ outputs.load.outputs[0].row.orders }}"

  - id: tell
    type: io.kestra.plugin.core.log.Log
    message: "Staged {{ outputs.load.outputs[0].row.orders }} orders"
