-- What the pages need to be as quick on a large catalog as on a small one.
SELECT;

-- The overview.



-- An asset's history.



-- Searching assets.



-- Flows, outside jobs and their runs.
