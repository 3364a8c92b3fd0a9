-- Keys and indexes, where rows come and go without INSERT and DELETE.

CREATE FUNCTION pglake.check_foreign_key(key oid) RETURNS void
LANGUAGE c STRICT SET search_path = pg_catalog, pg_temp AS 'MODULE_PATHNAME';

-- For restoring a dropped table. A definition names neither the table nor the index, since both
-- may get other names. It has the settings of belongings_of.
CREATE FUNCTION pglake.keys_of(relid oid) RETURNS json
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET IntervalStyle = postgres
SET extra_float_digits = 3 SET standard_conforming_strings = on SET lc_monetary = 'C'
SET quote_all_identifiers = off AS $$
SELECT json_build_object('indexes', ARRAY(
    SELECT json_build_object('name', relname, 'is_unique', indisunique, 'is_key', k.oid IS NOT NULL,
        'definition', coalesce(pg_get_constraintdef(k.oid), substr(def, strpos(def, target) + length(target))))
    FROM pg_index JOIN pg_class c ON c.oid = indexrelid
    LEFT JOIN pg_constraint k ON conindid = indexrelid AND contype IN ('p', 'u', 'x'),
         pg_get_indexdef(indexrelid) def, format(' %I ON %s ', relname, indrelid::regclass) target
    WHERE indrelid = $1 AND indisvalid ORDER BY indexrelid
), 'foreign_keys', ARRAY(
    SELECT json_build_object('name', conname, 'definition', pg_get_constraintdef(oid),
        'itself', CASE WHEN confrelid = conrelid THEN conrelid::regclass::text END)
    FROM pg_constraint k
    WHERE conrelid = $1 AND contype = 'f'
          AND NOT EXISTS (SELECT FROM pg_constraint p WHERE p.oid = k.conparentid AND p.conrelid = $1)
))
$$;

REVOKE ALL ON FUNCTION pglake.check_foreign_key, pglake.keys_of FROM PUBLIC;
