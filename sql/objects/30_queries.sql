-- Functions that steer a query. They are PL/pgSQL because the planner would inline SQL.

CREATE FUNCTION pg_catalog.to_postgres(value anyelement) RETURNS anyelement
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS 'BEGIN RETURN value; END';

-- The planner replaces a call in FROM, such as the one in each body, by a scan of the table.
CREATE FUNCTION lake_iceberg.at(table_row anyelement, snapshot_id bigint) RETURNS SETOF anyelement
LANGUAGE plpgsql STABLE AS 'BEGIN RETURN QUERY SELECT * FROM lake_iceberg.at($1, $2); END';

CREATE FUNCTION lake_iceberg.at(table_row anyelement, moment timestamptz) RETURNS SETOF anyelement
LANGUAGE plpgsql STABLE AS 'BEGIN RETURN QUERY SELECT * FROM lake_iceberg.at($1, $2); END';

CREATE FUNCTION lake_iceberg.at(table_row anyelement, tag text) RETURNS SETOF anyelement
LANGUAGE plpgsql STABLE AS 'BEGIN RETURN QUERY SELECT * FROM lake_iceberg.at($1, $2); END';

CREATE FUNCTION lake.map_entry(map anyarray, key anycompatible) RETURNS anyelement
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
AS 'SELECT entry FROM pg_catalog.unnest($1) entry WHERE entry.key OPERATOR(pg_catalog.=) $2';
