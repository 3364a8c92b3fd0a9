ALTER FUNCTION pglake.ducklake_fields ROWS 20 SET jit = off;

CREATE FUNCTION pglake.ducklake_names(names json) RETURNS TABLE (id bigint, parent bigint, name text)
LANGUAGE sql IMMUTABLE ROWS 20 SET jit = off
BEGIN ATOMIC
    WITH RECURSIVE entries (id, parent, entry) AS (
        SELECT key::bigint, NULL::bigint, value FROM json_each(names)
        UNION ALL
        SELECT key::bigint, id, value FROM entries, json_each(entry -> 1)
    )
    SELECT id, parent, entry ->> 0 FROM entries;
END;

CREATE OR REPLACE VIEW lake_ducklake.ducklake_name_mapping WITH (security_barrier) AS
SELECT mapping_id, id AS column_id, name AS source_name, id AS target_field_id,
       parent AS parent_column, false AS is_partition
FROM pglake.ducklake_mappings, pglake.ducklake_names(names::json);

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

-- What stands in for a column's text, as it does in the table's Iceberg schema.
CREATE VIEW pglake.ducklake_counterparts AS
SELECT table_id, (field ->> 'id')::bigint AS id, (other ->> 'id')::bigint AS other_id,
       other ->> 'type' AS other_type
FROM pglake.ducklake_readable r, json_array_elements(definition -> 'fields') field,
     json_extract_path(field, 'counterpart') other
WHERE strpos(definition::text, '"counterpart"') > 0 AND other IS NOT NULL
      AND NOT EXISTS (SELECT FROM pglake.files f WHERE f.relid = r.relid
                      AND file -> 'columns' -> (field ->> 'id') -> 'is_text_only' IS NOT NULL OFFSET 0);

CREATE OR REPLACE VIEW lake_ducklake.ducklake_snapshot AS
SELECT 1::bigint AS snapshot_id, now() AS snapshot_time,
       pglake.ducklake_id(concat(
           string_agg((relid, namespace, name, definition ->> 'token')::text, '' ORDER BY relid),
           (SELECT array_agg((table_id, id) ORDER BY table_id, id) FROM pglake.ducklake_counterparts)
       ), 0) AS schema_version,
       1::bigint << 62 AS next_catalog_id, pglake.ducklake_next_file_id() AS next_file_id
FROM pglake.ducklake_readable;

CREATE OR REPLACE VIEW lake_ducklake.ducklake_column WITH (security_barrier) AS
SELECT coalesce(other_id, id) AS column_id, 0::bigint AS begin_snapshot, NULL::bigint AS end_snapshot,
       table_id, place AS column_order, field.name AS column_name,
       pglake.ducklake_type(coalesce(other_type, type)) AS column_type,
       NULL::text AS initial_default, NULL::text AS default_value,
       NOT required OR parent IS NOT NULL AS nulls_allowed, parent AS parent_column,
       'literal' AS default_value_type, 'duckdb' AS default_value_dialect
FROM pglake.ducklake_tables CROSS JOIN pglake.ducklake_fields(definition) field
LEFT JOIN pglake.ducklake_counterparts USING (table_id, id);
