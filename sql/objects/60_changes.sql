-- As with lake_iceberg.at, the planner replaces a call in FROM by a scan of the table.
CREATE FUNCTION lake_iceberg.inserted_rows(table_row anyelement, from_snapshot bigint, to_snapshot bigint)
RETURNS SETOF anyelement LANGUAGE plpgsql STABLE
AS 'BEGIN RETURN QUERY SELECT * FROM lake_iceberg.inserted_rows($1, $2, $3); END';

CREATE FUNCTION lake_iceberg.deleted_rows(table_row anyelement, from_snapshot bigint, to_snapshot bigint)
RETURNS SETOF anyelement LANGUAGE plpgsql STABLE
AS 'BEGIN RETURN QUERY SELECT * FROM lake_iceberg.deleted_rows($1, $2, $3); END';

CREATE FUNCTION pglake_internal.changed_rows(table_row anyelement, from_snapshot bigint, to_snapshot bigint,
                                             part bigint)
RETURNS SETOF anyelement LANGUAGE plpgsql STABLE
AS 'BEGIN RETURN QUERY SELECT * FROM pglake_internal.changed_rows($1, $2, $3, $4); END';

CREATE FUNCTION lake_iceberg.changes(table_row anyelement, from_snapshot bigint, to_snapshot bigint = NULL)
RETURNS TABLE (change text, data anyelement) LANGUAGE plpgsql STABLE AS $$
DECLARE
    part bigint;
BEGIN
    FOR change, part IN VALUES ('delete', 3), ('update_before', 5), ('update_after', 4), ('insert', 2) LOOP
        FOR data IN SELECT * FROM pglake_internal.changed_rows($1, $2, $3, part) LOOP
            RETURN NEXT;
        END LOOP;
    END LOOP;
END
$$;
