# Example Prometheus rules, for a scrape job named assetd. Every daemon reports the same database, hence `max`.
groups:
  - name: assetd
    rules:
      - alert: AssetdDown
        expr: up{job="assetd"} == 0 or absent(up{job="assetd"})
        for: 2m
        annotations:
          summary: A daemon does not answer, or has not reached its database since it started.
      - alert: AssetdDatabaseDown
        expr: assetd_database_up == 0
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} cannot reach its database."
      - alert: AssetdTriggersLag
        expr: max(assetd_trigger_lag_seconds) > 60 or max(assetd_inbox_lag_seconds) > 60
        for: 5m
        annotations:
          summary: Reports or events have waited for more than a minute.
      - alert: AssetdQueueLag
        expr: max(assetd_queue_lag_seconds) > 600
        for: 5m
        annotations:
          summary: An execution has been queued for more than ten minutes.
      - alert: AssetdExporterLag
        expr: max by (flow, task, exporter) (assetd_exporter_lag_seconds) > 26 * 3600
        annotations:
          summary: "The exporter {{ $labels.exporter }} of {{ $labels.flow }} is more than a day behind."
      - alert: AssetdExporterFails
        expr: max by (flow, task, exporter) (assetd_exporter_failed) > 0
        for: 5m
        annotations:
          summary: "The exporter {{ $labels.exporter }} of {{ $labels.flow }} has failed. `assetd status` says why."
      - alert: AssetdSourceFails
        expr: max by (asset, url) (assetd_source_failed) > 0 or max by (asset, url) (assetd_source_lag_seconds) > 600
        for: 5m
        annotations:
          summary: "The source {{ $labels.url }} of {{ $labels.asset }} has an error, or is not polled. See `assetd status`."
      - alert: AssetdExecutionsFail
        expr: sum by (flow) (increase(assetd_flow_failures_total[15m])) > 0
        annotations:
          summary: "{{ $labels.flow }} has failed. See `assetd execution list --flow {{ $labels.flow }} --state FAILED`."
      - alert: AssetdItemsParked
        expr: max(assetd_parked_items) > 0
        annotations:
          summary: Reports or lineage events are parked. See `assetd parked list`.
      - alert: AssetdRefuses
        expr: sum by (reason) (increase(assetd_refusals_total{reason!~"unavailable|overloaded"}[15m])) > 0
        annotations:
          summary: "Reports or OpenLineage events were refused ({{ $labels.reason }}). See `http.refused` in the log."
      - alert: AssetdTriggerFailed
        expr: max(assetd_failed_triggers) > 0
        annotations:
          summary: A stored trigger cannot be read, and starts nothing. See `assetd status`.
      - alert: AssetdFlowLeftPaused
        expr: max(assetd_paused_flows) > 0
        for: 12h
        annotations:
          summary: A flow has been paused for half a day. See `assetd status`.
