-- What the pages need to be as quick on a large catalog as on a small one.
SELECT;

-- The overview. These hold only what has failed, so work that succeeds does not write them.
CREATE INDEX failed_by_partition ON assetd.executions (flow, coalesce(partition, ''), seq) WHERE state = 'FAILED';
CREATE INDEX failed_by_namespace ON assetd.jobs (split_part(failure, '"', 4), seen) WHERE failure <> '[]';
CREATE INDEX failed_by_reporter ON assetd.results (((run ->> 0) || '/' || left(run ->> 1, 200)), since)
WHERE until IS NULL AND failed;
CREATE INDEX failed_by_kind ON assetd.results (asset_id, (name = ''), sort_key) WHERE until IS NULL AND failed;


-- An asset's history.



-- Searching assets.



-- Flows, outside jobs and their runs.
