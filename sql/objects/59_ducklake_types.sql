-- Written by `make reference` from pglake/types.py.

CREATE FUNCTION pglake.ducklake_type(type text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE type
    WHEN 'int' THEN 'int32'
    WHEN 'long' THEN 'int64'
    WHEN 'float' THEN 'float32'
    WHEN 'double' THEN 'float64'
    WHEN 'string' THEN 'varchar'
    WHEN 'binary' THEN 'blob'
    ELSE regexp_replace(replace(type, ' ', ''), '^geo.*', 'geometry') END;

-- Null, which prunes nothing, where DuckDB might read the text as another value.
CREATE FUNCTION pglake.ducklake_bound(bound text, type text) RETURNS text
LANGUAGE sql STABLE
RETURN CASE
    WHEN type IN ('int', 'long', 'string') THEN bound
    WHEN type LIKE 'decimal%' THEN (bound || 'e-' || substring(type FROM '(\d+)\)'))::numeric::text
    WHEN type = 'date' THEN CASE WHEN bound::bigint BETWEEN -719162 AND 2932896
        THEN to_char((date 'epoch' + bound::integer)::timestamp, 'YYYY-MM-DD') END
    WHEN type IN ('timestamp', 'timestamptz') THEN
        CASE WHEN bound::bigint BETWEEN -62135596800000000 AND 253402300799999999
        THEN to_char(timestamp 'epoch' + (bound || ' microseconds')::interval,
                     'YYYY-MM-DD HH24:MI:SS.US')
             || CASE type WHEN 'timestamptz' THEN '+00' ELSE '' END END
END;
