-- The Iceberg tables as a DuckLake 1.0 catalog with one snapshot: the reader's own.
-- No view can be written to, and each shows only the tables that the role may read whole.

CREATE SCHEMA lake_ducklake;

CREATE FUNCTION pglake.ducklake_id(identity text, seed oid) RETURNS bigint
LANGUAGE sql IMMUTABLE STRICT
RETURN hashtextextended(identity COLLATE "C", seed::bigint) & (1::bigint << 62) - 1;

-- A reader loads the name mappings from its last next_file_id on, and must never get an id twice.
-- So each transaction numbers them anew, just below this.
CREATE FUNCTION pglake.ducklake_next_file_id() RETURNS bigint
LANGUAGE sql STABLE
RETURN (extract(epoch FROM now() - timestamptz '2020-01-01 UTC') * 1000000)::bigint * 4096;

-- Without the composites that only Postgres has, inside a map or a list of lists.
-- The setting also keeps it from being inlined: its estimate would have readers' queries compiled.
CREATE FUNCTION pglake.ducklake_fields(definition json)
RETURNS TABLE (id bigint, parent bigint, place bigint, name text, type text, required boolean)
LANGUAGE sql IMMUTABLE ROWS 20 SET jit = off
BEGIN ATOMIC
    WITH RECURSIVE fields (field, parent, place) AS (
        SELECT field, NULL::bigint, place
        FROM json_array_elements(definition -> 'fields') WITH ORDINALITY top (field, place)
        UNION ALL
        SELECT child, CASE WHEN (field ->> 'id')::bigint < 2 ^ 31 THEN (field ->> 'id')::bigint ELSE parent END,
               child_place
        FROM fields, json_array_elements(field -> 'children') WITH ORDINALITY c (child, child_place)
    )
    SELECT (field ->> 'id')::bigint, parent, place, field ->> 'name',
           CASE field ->> 'stored' WHEN 'map' THEN 'map' ELSE field ->> 'type' END,
           (field ->> 'required')::boolean
    FROM fields WHERE (field ->> 'id')::bigint < 2 ^ 31;
END;

CREATE FUNCTION pglake.ducklake_refusal(name text) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE feature_not_supported USING
        MESSAGE = format('table "%s" has files of another engine that DuckLake cannot describe', name),
        DETAIL = 'They are equality deletes, shared or stacked position deletes, or lack a partition column.',
        HINT = 'Rewrite them with VACUUM, or read the table through the REST catalog.';
END
$$;

CREATE VIEW pglake.ducklake_readable AS
SELECT relid::bigint AS table_id, relid, namespace::text, name::text, definition
FROM pglake_internal.served_tables JOIN pglake.tables USING (relid)
WHERE metadata_location IS NOT NULL;

-- DuckDB ignores the case of names. It would take one table for another, and give up on the whole
-- catalog at a table with two such columns, or with none.
CREATE VIEW pglake.ducklake_tables AS
SELECT table_id, pglake.ducklake_id(lower(namespace COLLATE "C"), 0) AS schema_id, namespace, name, definition
FROM (SELECT *, count(*) OVER (PARTITION BY lower(namespace COLLATE "C"), lower(name COLLATE "C")) AS namesakes
      FROM pglake.ducklake_readable) readable
WHERE namesakes = 1
      AND (SELECT count(*) > 0 AND count(*) = count(DISTINCT (parent, lower(field.name COLLATE "C")))
           FROM pglake.ducklake_fields(definition) field);

CREATE VIEW pglake.ducklake_files AS
SELECT table_id, relid, name, definition, file, path, pglake.ducklake_id(path, relid) AS file_id,
       (file ->> 'content')::integer AS content
FROM pglake.ducklake_readable JOIN pglake.files USING (relid);

-- For files that were added in place, and have no field ids.
CREATE VIEW pglake.ducklake_mappings AS
SELECT pglake.ducklake_next_file_id() - row_number() OVER (ORDER BY table_id, names) AS mapping_id, *
FROM (SELECT DISTINCT table_id, file ->> 'names' AS names FROM pglake.ducklake_files) mappings
WHERE names IS NOT NULL;

-- What stands in for a column's text, as it does in the table's Iceberg schema.
CREATE VIEW pglake.ducklake_counterparts AS
SELECT table_id, (field ->> 'id')::bigint AS id, (other ->> 'id')::bigint AS other_id,
       other ->> 'type' AS other_type
FROM pglake.ducklake_readable r, json_array_elements(definition -> 'fields') field,
     json_extract_path(field, 'counterpart') other
WHERE strpos(definition::text, '"counterpart"') > 0 AND other IS NOT NULL
      AND NOT EXISTS (SELECT FROM pglake.files f WHERE f.relid = r.relid
                      AND file -> 'columns' -> (field ->> 'id') -> 'is_text_only' IS NOT NULL OFFSET 0);

-- Readers cache the tables under schema_version.
CREATE VIEW lake_ducklake.ducklake_snapshot AS
SELECT 1::bigint AS snapshot_id, now() AS snapshot_time,
       pglake.ducklake_id(concat(
           string_agg((relid, namespace, name, definition ->> 'token')::text, '' ORDER BY relid),
           (SELECT array_agg((table_id, id) ORDER BY table_id, id) FROM pglake.ducklake_counterparts)
       ), 0) AS schema_version,
       1::bigint << 62 AS next_catalog_id, pglake.ducklake_next_file_id() AS next_file_id
FROM pglake.ducklake_readable;

-- Nothing can be made under this data path, and DuckLake's clean-up finds nothing there to delete.
CREATE VIEW lake_ducklake.ducklake_metadata AS
SELECT key, value, NULL::text AS scope, NULL::bigint AS scope_id
FROM (VALUES ('version', '1.0'), ('created_by', 'pglake'), ('encrypted', 'false'),
             ('data_path', '/dev/null/read-only/')) settings (key, value);

CREATE VIEW lake_ducklake.ducklake_schema WITH (security_barrier) AS
SELECT schema_id, md5(schema_id::text)::uuid AS schema_uuid, 0::bigint AS begin_snapshot,
       NULL::bigint AS end_snapshot, min(namespace) AS schema_name, '' AS path, true AS path_is_relative
FROM (SELECT schema_id, namespace FROM pglake.ducklake_tables
      UNION SELECT pglake.ducklake_id('main', 0), 'main') schemas
GROUP BY schema_id;

CREATE VIEW lake_ducklake.ducklake_table WITH (security_barrier) AS
SELECT table_id, (definition ->> 'uuid')::uuid AS table_uuid, 0::bigint AS begin_snapshot,
       NULL::bigint AS end_snapshot, schema_id, name AS table_name, '' AS path, true AS path_is_relative
FROM pglake.ducklake_tables;

CREATE VIEW lake_ducklake.ducklake_column WITH (security_barrier) AS
SELECT coalesce(other_id, id) AS column_id, 0::bigint AS begin_snapshot, NULL::bigint AS end_snapshot,
       table_id, place AS column_order, field.name AS column_name,
       pglake.ducklake_type(coalesce(other_type, type)) AS column_type,
       NULL::text AS initial_default, NULL::text AS default_value,
       NOT required OR parent IS NOT NULL AS nulls_allowed, parent AS parent_column,
       'literal' AS default_value_type, 'duckdb' AS default_value_dialect
FROM pglake.ducklake_tables CROSS JOIN pglake.ducklake_fields(definition) field
LEFT JOIN pglake.ducklake_counterparts USING (table_id, id);

CREATE VIEW lake_ducklake.ducklake_data_file WITH (security_barrier) AS
WITH mappings AS MATERIALIZED (TABLE pglake.ducklake_mappings)
SELECT file_id AS data_file_id, table_id, 0::bigint AS begin_snapshot, NULL::bigint AS end_snapshot,
       NULL::bigint AS file_order, regexp_replace(path, '^file:/+', '/') AS path,
       false AS path_is_relative, 'parquet' AS file_format, (file ->> 'rows')::bigint AS record_count,
       (file ->> 'size')::bigint AS file_size_bytes, NULL::bigint AS footer_size,
       (file ->> 'first_row')::bigint AS row_id_start, NULL::bigint AS partition_id,
       NULL::text AS encryption_key, NULL::bigint AS partial_max,
       CASE WHEN file -> 'names' IS NOT NULL THEN (
           SELECT mapping_id FROM mappings WHERE (table_id, names) = (f.table_id, file ->> 'names')
       ) END AS mapping_id
FROM pglake.ducklake_files f
WHERE content = 0;

-- DuckLake has one file of positions for a data file, as we have. Every read of a table comes here,
-- so this is where one with other files fails.
CREATE VIEW lake_ducklake.ducklake_delete_file WITH (security_barrier) AS
SELECT file_id AS delete_file_id, table_id, 0::bigint AS begin_snapshot, NULL::bigint AS end_snapshot,
       CASE WHEN content = 1 AND file ->> 'target' IS NOT NULL
                 AND count(*) OVER (PARTITION BY table_id, file ->> 'target') = 1
            THEN pglake.ducklake_id(file ->> 'target', relid)
            ELSE pglake.ducklake_refusal(name) END AS data_file_id,
       regexp_replace(path, '^file:/+', '/') AS path, false AS path_is_relative, 'parquet' AS format,
       (file ->> 'rows')::bigint AS delete_count, (file ->> 'size')::bigint AS file_size_bytes,
       NULL::bigint AS footer_size, NULL::text AS encryption_key, NULL::bigint AS partial_max
FROM pglake.ducklake_files
WHERE content <> 0 OR file -> 'names' IS NOT NULL
      AND EXISTS (SELECT FROM json_object_keys(file -> 'constants') id WHERE file -> 'names' -> id IS NULL);

CREATE VIEW lake_ducklake.ducklake_file_column_stats WITH (security_barrier) AS
SELECT file_id AS data_file_id, table_id, (field ->> 'id')::bigint AS column_id,
       NULL::bigint AS column_size_bytes,
       (file ->> 'rows')::bigint - (stats ->> 'nulls')::bigint AS value_count,
       (stats ->> 'nulls')::bigint AS null_count,
       pglake.ducklake_bound(stats ->> 'lower', field ->> 'type') AS min_value,
       pglake.ducklake_bound(stats ->> 'upper', field ->> 'type') AS max_value,
       NULL::boolean AS contains_nan, NULL::text AS extra_stats
FROM pglake.ducklake_files, json_array_elements(definition -> 'fields') field,
     json_extract_path(file, 'columns', field ->> 'id') stats
WHERE content = 0 AND stats ->> 'nulls' IS NOT NULL AND field ->> 'type' NOT IN ('float', 'double');

CREATE VIEW lake_ducklake.ducklake_table_stats WITH (security_barrier) AS
SELECT table_id, row_count AS record_count, next_row AS next_row_id, size AS file_size_bytes
FROM pglake.ducklake_readable JOIN pglake.pointers USING (relid);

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

CREATE VIEW lake_ducklake.ducklake_name_mapping WITH (security_barrier) AS
SELECT mapping_id, id AS column_id, name AS source_name, id AS target_field_id,
       parent AS parent_column, false AS is_partition
FROM pglake.ducklake_mappings, pglake.ducklake_names(names::json);

CREATE VIEW lake_ducklake.ducklake_column_mapping WITH (security_barrier) AS
SELECT mapping_id, table_id, 'map_by_name' AS type FROM pglake.ducklake_mappings;

CREATE VIEW lake_ducklake.ducklake_snapshot_changes AS
SELECT 1::bigint AS snapshot_id, '' AS changes_made, NULL::text AS author,
       NULL::text AS commit_message, NULL::text AS commit_extra_info;

-- What we have none of. A column is a bigint unless it says otherwise.
DO $$
DECLARE
    name text;
    columns text;
BEGIN
    FOR name, columns IN VALUES
        ('column_tag', 'table_id, column_id, begin_snapshot, end_snapshot, key text, value text'),
        ('file_partition_value', 'data_file_id, table_id, partition_key_index, partition_value text'),
        ('files_scheduled_for_deletion', 'data_file_id, path text, path_is_relative bool, schedule_start timestamptz'),
        ('inlined_data_tables', 'table_id, table_name text, schema_version'),
        ('macro', 'schema_id, macro_id, macro_name text, begin_snapshot, end_snapshot'),
        ('macro_impl', 'macro_id, impl_id, dialect text, sql text, type text'),
        ('macro_parameters', 'macro_id, impl_id, column_id, parameter_name text, parameter_type text, '
                             'default_value text, default_value_type text'),
        ('partition_column', 'partition_id, table_id, partition_key_index, column_id, transform text'),
        ('partition_info', 'partition_id, table_id, begin_snapshot, end_snapshot'),
        ('schema_versions', 'begin_snapshot, schema_version, table_id'),
        ('sort_expression', 'sort_id, table_id, sort_key_index, expression text, dialect text, '
                            'sort_direction text, null_order text'),
        ('sort_info', 'sort_id, table_id, begin_snapshot, end_snapshot'),
        ('table_column_stats', 'table_id, column_id, contains_null bool, contains_nan bool, '
                               'min_value text, max_value text, extra_stats text'),
        ('tag', 'object_id, begin_snapshot, end_snapshot, key text, value text'),
        ('view', 'view_id, view_uuid uuid, begin_snapshot, end_snapshot, schema_id, view_name text, '
                 'dialect text, sql text, column_aliases text')
    LOOP
        EXECUTE format('CREATE VIEW lake_ducklake.%I AS SELECT %s WHERE false', 'ducklake_' || name, (
            SELECT string_agg(format('NULL::%s AS %I', coalesce(parts[2], 'bigint'), parts[1]), ', ')
            FROM string_to_table(columns, ', ') one, string_to_array(one, ' ') parts));
    END LOOP;
END
$$;

GRANT USAGE ON SCHEMA lake_ducklake TO PUBLIC;
GRANT SELECT ON ALL TABLES IN SCHEMA lake_ducklake TO PUBLIC;
