# assetd's settings. Every key is optional; those that are commented out show their default or an example.
# Relative paths start at this file, and any value may use {{ secret('NAME') }}.

# Files or directories of flows, searched recursively.
flows: [flows]

# Holds exports, the files that tasks pass on, and the private database.
stateDir: state

# Without this, assetd runs a private PostgreSQL in stateDir. Set it for a service, or for several machines.
# database: postgresql://assetd@db.example.com/assetd

# tenant: main
# workers: 64      # the most executions at once in each daemon; if not set, idle flows have 64 more
# lease: PT10S     # how long until a dead daemon's executions resume elsewhere
# drain: PT30S     # how long a stop waits for running tasks

# Properties for every task whose type begins with `type`.
# pluginDefaults:
#   - type: io.kestra.plugin.jdbc.postgresql
#     values:
#       url: jdbc:postgresql://warehouse.example.com/analytics
#       username: etl
#       password: "{{ secret('WAREHOUSE_PASSWORD') }}"

# Which other namespaces' flows may write a namespace's assets. By default, all.
# namespaces:
#   company.finance: {allowedNamespaces: [company.data]}

# The HTTP API and the web pages. Without tokens it is open, and listens on loopback only.
# http:
#   listen: 127.0.0.1:8470
#   tokens:
#     - {name: dbt, token: "{{ secret('DBT_TOKEN') }}", access: write, namespaces: [company.data]}
#     # `assetd token new NAME --access operate` makes one that may also run flows, with `assetd --server`.

# How datasets that arrive over OpenLineage become assets.
# openlineage:
#   datasets:
#     - {match: "postgres://warehouse*", namespace: company.data, idPrefix: ""}

# How long things are kept: a duration, or `forever`.
# retention: {events: P90D, executions: P30D, logs: P14D, files: P7D, receipts: P365D, missingFlows: P1D}

# limits: {reportSize: 1MiB, changeSize: 32MiB, metadataDepth: 32, httpBodySize: 32MiB, flowSize: 1MiB, taskLogSize: 10MiB, taskOutputSize: 10MiB}
