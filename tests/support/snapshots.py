"""The whole database as one value, for a test that nothing is stored."""


def everything_stored(site):
    tables = [row["tablename"] for row in site.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'assetd'")]
    rows = (f"SELECT '{name} ' || t::text AS row FROM assetd.{name} t" for name in tables)
    return [one["row"] for one in site.sql(" UNION ALL ".join(rows) + " ORDER BY 1")]
