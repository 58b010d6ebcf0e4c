-- One row for each place that is watched for an asset. A poll takes the next `turn`, and whatever it stores checks that
-- the turn is still its own. So a poll that has been overtaken cannot report from its stale listing.
CREATE TABLE assetd.sources (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    asset_id text COLLATE "C" NOT NULL,
    url text COLLATE "C" NOT NULL,
    -- Whether it is in the config that was loaded last.
    configured boolean NOT NULL DEFAULT true,
    -- Past this time, no process that has it in its config is alive.
    watched_until timestamptz NOT NULL,
    -- How long after the end of one poll the next should have ended, if listing took no time.
    period interval NOT NULL,
    -- What arrived before this is no write, unless the source has `existing`.
    created timestamptz NOT NULL DEFAULT now(),
    turn bigint NOT NULL DEFAULT 0,
    leased_until timestamptz,
    -- When each `catch-up` asked for a poll that it still waits for.
    requests timestamptz[] NOT NULL DEFAULT '{}',
    last_poll timestamptz,
    error text,
    -- For each pattern that it has had: the directories which no poll with that pattern has yet listed in full.
    unlisted jsonb NOT NULL DEFAULT '{}',
    -- Once a day a poll is a census, which stamps each object that is still there with its number.
    census integer NOT NULL DEFAULT 0,
    last_census timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX ON assetd.sources (asset_id, url);

-- The latest version of each object. A row and the report of its version are committed together.
CREATE TABLE assetd.source_objects (
    source integer,
    census integer NOT NULL,
    name text COLLATE "C",
    version text COLLATE "C" NOT NULL,
    PRIMARY KEY (source, name)
);
