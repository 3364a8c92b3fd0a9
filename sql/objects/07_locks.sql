-- The arguments are as pg_locks shows them. False if another has the lock and `wait` is off.
-- Each lock is held until the transaction ends, and readers need none of them.
CREATE FUNCTION pglake.take_lock(classid regclass, objid oid, objsubid integer, mode text, wait boolean = true)
RETURNS boolean LANGUAGE c STRICT AS 'MODULE_PATHNAME';

-- As a statement that writes rows does, or one that alters columns.
CREATE FUNCTION pglake.lock_table(relid oid, exclusive boolean) RETURNS boolean
RETURN pglake.take_lock('pg_class', relid, 0,
                        CASE WHEN exclusive THEN 'AccessExclusiveLock' ELSE 'RowExclusiveLock' END);

-- Keeps DDL and other maintenance away, but no writer.
CREATE FUNCTION pglake.lock_for_maintenance(relid oid, wait boolean) RETURNS boolean
RETURN pglake.take_lock('pg_class', relid, 0, 'ShareUpdateExclusiveLock', wait);

-- For rows that come or go as whole files. Whoever claims rows, or adds some to an index, shares it.
CREATE FUNCTION pglake.lock_out_writers(relid oid) RETURNS boolean
RETURN pglake.take_lock('pg_class', relid, 3, 'ExclusiveLock');

-- For whatever publishes deletes or removes files. A transaction's own commit takes it only as it begins.
CREATE FUNCTION pglake.lock_for_removal(relid oid, wait boolean = true) RETURNS boolean
RETURN pglake.take_lock('pg_class', relid, 1, 'ExclusiveLock', wait);

-- For whatever publishes a version.
CREATE FUNCTION pglake.lock_pointer(relid oid) RETURNS boolean
RETURN pglake.take_lock('pg_class', relid, 2, 'ExclusiveLock');

-- Part 4 is sql/hooks/rows/claim_batches.c's, and is held only while claims are made.
-- Part 5 makes the merges of lake.ingest take turns.
-- Part 6 is held by whoever updates or deletes rows on a branch, or moves a branch to other files.

-- A table starts to store an enum or a composite type: a change to it waits, and then finds the table.
CREATE FUNCTION pglake.lock_type(type oid) RETURNS boolean
RETURN pglake.take_lock('pg_type', type, 0, 'AccessShareLock');

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA pglake FROM PUBLIC;
