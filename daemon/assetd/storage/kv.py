"""SQL of the KV store."""

GET = "SELECT * FROM assetd.kv WHERE namespace = $1 AND key = $2"

# The value in the nearest of the namespaces $1, which are a namespace and its parents.
NEAREST = """
SELECT value FROM assetd.kv WHERE namespace = ANY ($1::text[]) AND key = $2 ORDER BY length(namespace) DESC LIMIT 1
"""

SET = """
INSERT INTO assetd.kv (namespace, key, value) VALUES ($1, $2, $3::text::jsonb)
ON CONFLICT (namespace, key) DO UPDATE SET value = excluded.value, updated = now() RETURNING key
"""

DELETE = "DELETE FROM assetd.kv WHERE namespace = $1 AND key = $2 RETURNING key"

LIST = "SELECT * FROM assetd.kv WHERE $2::text IS NULL OR namespace = $2 ORDER BY namespace, key LIMIT $1"
