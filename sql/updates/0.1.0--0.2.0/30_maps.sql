CREATE FUNCTION lake.map_entry(map anyarray, key anycompatible) RETURNS anyelement
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
AS 'SELECT entry FROM pg_catalog.unnest($1) entry WHERE entry.key OPERATOR(pg_catalog.=) $2';
