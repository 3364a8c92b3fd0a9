-- A table's twin is the one that its constraint trigger pglake_twin names, so a dump keeps the link.
CREATE FUNCTION lake.sync_table(source regclass, twin text, flush_interval text = '10s')
RETURNS regclass LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'call_python';

CREATE FUNCTION lake.unsync_table(source regclass) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'call_python';

CREATE VIEW lake.twins AS
SELECT tgrelid::regclass AS source, tgconstrrelid::regclass AS twin
FROM pg_trigger WHERE tgname = 'pglake_twin' AND tgconstrrelid <> 0;
GRANT SELECT ON lake.twins TO PUBLIC;

CREATE FUNCTION pglake_internal.keep_twin() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME';

-- A statement that deletes one row with these columns' values for each of `rows`, among those that
-- meet the condition. It returns a message if there are too few.
CREATE FUNCTION pglake.deletion_by_value(target regclass, columns text, rows text, condition text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
SELECT format(
    'WITH wanted AS (SELECT ROW(%2$s)::text AS whole, count(*) FROM %3$s o GROUP BY 1),
          found AS (SELECT id, count, row_number() OVER (PARTITION BY whole) AS place
                    FROM (SELECT ctid AS id, ROW(%2$s)::text AS whole FROM ONLY %1$s WHERE %4$s) t
                    JOIN wanted USING (whole)),
          gone AS (DELETE FROM ONLY %1$s WHERE ctid = ANY (ARRAY(SELECT id FROM found WHERE place <= count))
                   RETURNING 1)
     SELECT %5$L WHERE (SELECT count(*) FROM gone) <> (SELECT sum(count) FROM wanted)',
    target, columns, rows, condition, format('%s has no primary key, and lacks a row that was changed', target))
$$;

-- What that trigger runs, given the table, the operation, and ROW or STATEMENT. The triggers of nested
-- statements do not fire in the order of their changes. So with a key, the rows that a statement has
-- touched are taken from the table as it is now.
CREATE FUNCTION pglake.twin_statements(event text[]) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source regclass := event[1]::oid;
    old_rows text := CASE WHEN event[2] = 'INSERT' THEN NULL
                          WHEN event[3] = 'ROW' THEN '(SELECT ($1).*)' ELSE 'old_rows' END;
    new_rows text := CASE WHEN event[2] = 'DELETE' THEN NULL
                          WHEN event[3] = 'ROW' THEN '(SELECT ($2).*)' ELSE 'new_rows' END;
    link oid;
    twin regclass;
    columns text;
    key text;
    same_key text;
    touched text;
    statements text[] := '{}';
BEGIN
    SELECT oid, tgconstrrelid INTO link, twin FROM pg_trigger
    WHERE tgrelid = source AND tgname = 'pglake_twin' AND tgconstrrelid <> 0;
    IF twin IS NULL THEN
        RETURN statements;
    ELSIF (SELECT count(DISTINCT relowner) FROM pg_class WHERE oid IN (source, twin)) > 1 THEN
        RAISE insufficient_privilege USING MESSAGE = format('%s must have the same owner as its twin %s', source, twin);
    ELSIF event[2] = 'TRUNCATE' THEN
        RETURN ARRAY[format('TRUNCATE ONLY %s', twin)];
    ELSIF current_setting('transaction_isolation') <> 'read committed' THEN
        statements := ARRAY[format('SELECT %L WHERE NOT EXISTS (SELECT FROM pg_trigger WHERE oid = %s)',
                                   format('twin %s was filled after this transaction began', twin), link)];
    END IF;

    SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) INTO columns
    FROM pg_attribute WHERE attrelid = source AND attnum > 0 AND NOT attisdropped;
    SELECT string_agg(quote_ident(attname), ', '),
           string_agg(format('t.%1$I OPERATOR(%2$s.=) touched.%1$I', attname, opcnamespace::regnamespace), ' AND ')
    INTO key, same_key
    FROM pg_index, generate_series(0, indnkeyatts - 1) place, pg_attribute, pg_opclass c
    WHERE indrelid = twin AND indisprimary AND attrelid = twin AND attnum = indkey[place] AND c.oid = indclass[place];

    IF key IS NOT NULL THEN
        touched := format('EXISTS (SELECT FROM (%s) touched WHERE %s)',
                          concat_ws(' UNION ALL ', 'SELECT ' || key || ' FROM ' || old_rows || ' o',
                                    'SELECT ' || key || ' FROM ' || new_rows || ' n'), same_key);
        RETURN statements || format('DELETE FROM ONLY %s t WHERE %s', twin, touched)
               || format('INSERT INTO %s (%s) SELECT %2$s FROM ONLY %s t WHERE %s', twin, columns, source, touched);
    ELSIF EXISTS (SELECT FROM pg_inherits WHERE inhparent = source) THEN
        RAISE feature_not_supported USING MESSAGE = format('%s has a twin and child tables, so it needs a primary key', source);
    END IF;
    IF new_rows IS NOT NULL THEN
        statements := statements || format('INSERT INTO %s (%s) SELECT %2$s FROM %s n', twin, columns, new_rows);
    END IF;
    IF old_rows IS NOT NULL THEN
        statements := statements || pglake.deletion_by_value(twin, columns, old_rows, 'true');
    END IF;
    RETURN statements;
END
$$;
REVOKE ALL ON FUNCTION pglake.deletion_by_value, pglake.twin_statements FROM PUBLIC;
