-- With wait, only once the native copies that earlier queries call for have been built.
CREATE FUNCTION lake_engine.cache_status(
    wait boolean DEFAULT false,
    OUT tier text, OUT files bigint, OUT bytes bigint, OUT build_seconds double precision,
    OUT hits bigint, OUT misses bigint)
RETURNS SETOF record
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'call_python';

REVOKE ALL ON FUNCTION lake_engine.cache_status FROM PUBLIC;
GRANT EXECUTE ON FUNCTION lake_engine.cache_status TO pg_monitor;
