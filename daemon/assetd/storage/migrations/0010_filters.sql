-- Finding assets and usages by their fields. A daemon fills these tables behind the writers, who never touch them.
-- `storage/tags.py` says what a tag is.

CREATE TABLE assetd.asset_tags (
    id text COLLATE "C" PRIMARY KEY,
    tags tsvector NOT NULL
);
CREATE INDEX assets_by_tag ON assetd.asset_tags USING gin (tags);

-- Noting each change of metadata in `unindexed` would slow every write. The log of events has them already, and the
-- indexer notes them from there. It has done so up to this position.
CREATE TABLE assetd.noted (
    one boolean PRIMARY KEY DEFAULT true CHECK (one),
    position bigint NOT NULL
);
INSERT INTO assetd.noted (position) SELECT event FROM assetd.head;
INSERT INTO assetd.unindexed SELECT id FROM assetd.assets EXCEPT SELECT asset_id FROM assetd.unindexed;

-- A row has the tags of all the usages among a block of events, so a search reads only the blocks that may hold one.
-- Each block that is complete gets its row, in order, and never changes.
CREATE TABLE assetd.usage_tags (
    first bigint PRIMARY KEY,  -- the position at which the block begins
    tags tsvector NOT NULL
);
CREATE INDEX usages_by_tag ON assetd.usage_tags USING gin (tags);

-- These are functions because they take a bitmap scan, which the daemon's connections have turned off.
CREATE FUNCTION assetd.tagged_assets(query tsquery, most integer) RETURNS SETOF text LANGUAGE plpgsql STABLE
SET enable_bitmapscan = on SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT id FROM assetd.asset_tags WHERE tags @@ query LIMIT most;
END $$;

CREATE FUNCTION assetd.tagged_usages(query tsquery) RETURNS SETOF bigint LANGUAGE plpgsql STABLE
SET enable_bitmapscan = on SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT first FROM assetd.usage_tags WHERE tags @@ query;
END $$;
REVOKE ALL ON FUNCTION assetd.tagged_assets, assetd.tagged_usages FROM PUBLIC;
