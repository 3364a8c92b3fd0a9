-- Where a table's rows came from, for as long as it has files. `origin` is the uuid of a clone's
-- source, or the OID of a table that it was, or was a partition of.
CREATE TABLE pglake.origins (
    uuid uuid,
    location text NOT NULL,
    origin text,
    PRIMARY KEY (uuid, origin)
) USING heap;

-- VACUUM FULL of a heap table, or REINDEX of an Iceberg table.
CREATE FUNCTION pglake.rewrite_storage(relation regclass) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME';
REVOKE ALL ON FUNCTION pglake.rewrite_storage FROM PUBLIC;
