-- What \df+ and \dv+ show, and the source of docs/reference.md (`make reference`).
-- The build also appends this file to the newest update script.
-- A comment that starts with "Internal" keeps its object off that page.

COMMENT ON SCHEMA lake IS 'Loading, syncs, tiering, pipelines, rollups, storage credentials and other catalogs.';
COMMENT ON SCHEMA lake_ducklake IS 'The Iceberg tables as a read-only DuckLake catalog. Its views are for DuckDB to read.';
COMMENT ON SCHEMA lake_engine IS 'The sidecar, its cache, and the deletion of files.';
COMMENT ON SCHEMA lake_file IS 'Files at a URL or on the server.';
COMMENT ON SCHEMA lake_file_cache IS 'The cache of files from object stores.';
COMMENT ON SCHEMA lake_iceberg IS 'The history and metadata of Iceberg tables, and their recovery.';
COMMENT ON SCHEMA lake_table IS 'The files, buffers and health of Iceberg tables.';
COMMENT ON SCHEMA pglake IS 'Internal: the catalog and the hooks of pglake.';
COMMENT ON SCHEMA pglake_internal IS 'Internal: steps of pglake that run with the privileges of the caller.';

COMMENT ON FUNCTION lake.allow_url IS 'Lets URLs under this prefix reach a loopback, link-local or metadata address. For superusers.';
COMMENT ON FUNCTION lake.allowed_urls IS 'Lists the prefixes that lake.allow_url has allowed. For superusers.';
COMMENT ON FUNCTION lake.attach_catalog IS 'Attaches all tables of a REST catalog, with a schema for each namespace, and keeps looking for new ones.';
COMMENT ON FUNCTION lake.copy_again IS 'Replaces the rows of a synced table with a new copy. Without a table, starts the whole sync over. For superusers.';
COMMENT ON FUNCTION lake.create_endpoint IS 'Creates a function that returns rows of a rollup to roles that have no privilege on the rollup.';
COMMENT ON FUNCTION lake.create_pipeline(text, regclass, text, text, interval, interval, boolean, text) IS 'Runs a statement on a schedule, with the new rows of the source as the relation new_rows.';
COMMENT ON FUNCTION lake.create_pipeline(text, regclass, text[], text, interval, interval, boolean, text) IS 'Runs several statements in one transaction on a schedule, with the new rows of the source as the relation new_rows.';
COMMENT ON FUNCTION lake.create_rollup IS 'Creates a heap or Iceberg table with the result of an aggregate query, and keeps it up to date.';
COMMENT ON FUNCTION lake.create_sync IS 'Copies tables of another Postgres into Iceberg and keeps them in step, or adds tables to such a sync. Returns its name. For superusers.';
COMMENT ON FUNCTION lake.credentials IS 'Lists the stored storage credentials, with their secrets hidden. For superusers.';
COMMENT ON FUNCTION lake.describe_rollup IS 'Returns the row of lake.rollups for one rollup.';
COMMENT ON FUNCTION lake.detach_catalog IS 'Stops looking for new tables in a catalog. The tables that are attached stay.';
COMMENT ON FUNCTION lake.disallow_url IS 'Undoes lake.allow_url. For superusers.';
COMMENT ON FUNCTION lake.drop_credentials IS 'Removes the storage credentials of a URL prefix. For superusers.';
COMMENT ON FUNCTION lake.drop_pipeline IS 'Removes a pipeline. Its targets stay.';
COMMENT ON FUNCTION lake.drop_sync IS 'Ends a sync, and removes its slot and publication from the source. The tables stay. For superusers.';
COMMENT ON FUNCTION lake.finish_restore IS 'Starts your pipelines, mirrors and tierings after a dump was restored. A superuser starts those of all roles.';
COMMENT ON FUNCTION lake.ingest IS 'Appends, replaces or merges the rows of a query, once for each batch id. A repeated call returns the first result.';
COMMENT ON FUNCTION lake.map_entry IS 'Returns the key and value that a map has for a key, or null.';
COMMENT ON FUNCTION lake.mirror IS 'Keeps a table up to date in another REST catalog, which then names the same files.';
COMMENT ON FUNCTION lake.pause_pipeline IS 'Stops the scheduled runs of a pipeline.';
COMMENT ON FUNCTION lake.refresh_rollup IS 'Brings a rollup up to date now.';
COMMENT ON FUNCTION lake.refresh_table IS 'Gives an attached table the columns that it now has in its catalog.';
COMMENT ON FUNCTION lake.reset_pipeline IS 'Starts a pipeline again: from the beginning of its source with backfill, and from the end without.';
COMMENT ON FUNCTION lake.resume_pipeline IS 'Starts the scheduled runs of a paused or restored pipeline.';
COMMENT ON FUNCTION lake.retry_files IS 'Lets a pipeline read the files that it has set aside again, or one of them. Returns their number.';
COMMENT ON FUNCTION lake.run_pipeline IS 'Runs a pipeline now, in your transaction, even if it is paused.';
COMMENT ON FUNCTION lake.set_credentials IS 'Stores the storage credentials for a URL prefix, for the whole cluster. For superusers.';
COMMENT ON FUNCTION lake.stop_tiering IS 'Stops moving the old partitions of a table to Iceberg.';
COMMENT ON FUNCTION lake.sync_table IS 'Creates an Iceberg twin of a heap table, which has the same rows in every snapshot.';
COMMENT ON FUNCTION lake.test_connection IS 'Creates, writes, reads and drops a scratch table in a REST catalog, and reports on each step.';
COMMENT ON FUNCTION lake.tier_partitions IS 'Moves the old partitions of a table to Iceberg, now and on a schedule.';
COMMENT ON FUNCTION lake.unmirror IS 'Stops updating the mirror of a table. The mirror stays in the other catalog.';
COMMENT ON FUNCTION lake.unsync_table IS 'Stops keeping the twin of a table. Both tables stay.';
COMMENT ON FUNCTION lake.verify_sync IS 'Compares the tables of a sync with their source, while both are in use. For superusers.';
COMMENT ON FUNCTION lake.version IS 'Returns the version of pglake.';
COMMENT ON VIEW lake.attached_catalogs IS 'The catalogs that lake.attach_catalog follows, with the last check and the tables that could not be attached.';
COMMENT ON VIEW lake.bad_files IS 'The files that your pipelines have set aside, with their errors.';
COMMENT ON VIEW lake.mirrors IS 'Your mirrored tables, and whether each mirror is current.';
COMMENT ON VIEW lake.pipelines IS 'Your pipelines, with their state, lag and last error.';
COMMENT ON VIEW lake.receipts IS 'The batches that lake.ingest has loaded into tables that you may insert into.';
COMMENT ON VIEW lake.rollups IS 'The rollups that you may read, with their query, lag and endpoints.';
COMMENT ON VIEW lake.synced_tables IS 'The tables of your syncs, with their state, the progress of their copy and their error.';
COMMENT ON VIEW lake.syncs IS 'Your syncs, with their state, lag, the WAL that their sources retain, and what cannot be followed.';
COMMENT ON VIEW lake.tierings IS 'Your tables whose old partitions are moved to Iceberg, with the partition that is being moved and any errors.';
COMMENT ON VIEW lake.twins IS 'The heap tables that have an Iceberg twin.';

COMMENT ON FUNCTION lake_engine.adopt_files IS 'Makes a copy of a database the owner of the files that it shares with its original. This destroys the tables of an original that is still in use. For superusers.';
COMMENT ON FUNCTION lake_engine.cache_status IS 'Shows both tiers of the cache. With wait, it first lets pending native copies be built. For members of pg_monitor.';
COMMENT ON FUNCTION lake_engine.flush_deletion_queue IS 'Deletes the queued files of a table whose retention period has passed, and returns their paths. 0 stands for dropped tables.';
COMMENT ON FUNCTION lake_engine.fork_files IS 'Rewrites the tables that a copy of a database shares with its original, or one table, under the default location prefix. For superusers.';
COMMENT ON VIEW lake_engine.activity IS 'The requests that the sidecar is working on.';
COMMENT ON VIEW lake_engine.cache IS 'The size and hit rate of each tier of the cache. For members of pg_monitor.';
COMMENT ON VIEW lake_engine.deletion_queue IS 'The files that wait for deletion. A dropped table is listed as its location.';
COMMENT ON TABLE lake_engine.dumped_state IS 'Internal: carries receipts and the state of pipelines, mirrors, attached catalogs and tierings through a dump.';
COMMENT ON TABLE lake_engine.pipeline_definitions IS 'Internal: carries pipelines through a dump. Read lake.pipelines instead.';
COMMENT ON TABLE lake_engine.rollup_definitions IS 'Internal: carries rollups through a dump. Read lake.rollups instead.';

COMMENT ON FUNCTION lake_file.exists IS 'Tells whether a file exists.';
COMMENT ON FUNCTION lake_file.list IS 'Lists the files that match a pattern.';
COMMENT ON FUNCTION lake_file.preview IS 'Shows the columns that pglake would infer from a file.';
COMMENT ON FUNCTION lake_file.size IS 'Returns the size of a file in bytes.';
COMMENT ON FUNCTION lake_file_cache.add IS 'Copies a file into the cache, and returns its size in bytes.';
COMMENT ON FUNCTION lake_file_cache.list IS 'Lists the cached files. The times are in UTC.';
COMMENT ON FUNCTION lake_file_cache.remove IS 'Removes a file from the cache, and tells whether it was there.';

COMMENT ON FUNCTION lake_iceberg.add_files IS 'Makes existing Parquet files part of a table without copying them, and returns their number.';
COMMENT ON FUNCTION lake_iceberg.at(anyelement, bigint) IS 'Reads a table as of a snapshot. Name the table as NULL::its_name.';
COMMENT ON FUNCTION lake_iceberg.at(anyelement, text) IS 'Reads a table as of a tag. Name the table as NULL::its_name.';
COMMENT ON FUNCTION lake_iceberg.at(anyelement, timestamptz) IS 'Reads a table as of a time. Name the table as NULL::its_name.';
COMMENT ON FUNCTION lake_iceberg.branches IS 'Lists the branches of a table, other than main.';
COMMENT ON FUNCTION lake_iceberg.changes IS 'Returns the rows that a table lost and gained between two snapshots, marked delete or insert. In format version 3 an update is marked update_before and update_after.';
COMMENT ON FUNCTION lake_iceberg.clone_schema IS 'Clones every Iceberg table of a schema into another schema, and returns the clones.';
COMMENT ON FUNCTION lake_iceberg.clone_table IS 'Creates a table with the rows of another, now or as of a snapshot, without copying its data files.';
COMMENT ON FUNCTION lake_iceberg.commit_table IS 'Applies a commit in the JSON of the Iceberg REST specification, and returns the new metadata location.';
COMMENT ON FUNCTION lake_iceberg.create_branch IS 'Starts a branch of a table, or of each of its partitions, at the current snapshot of main.';
COMMENT ON FUNCTION lake_iceberg.create_tag IS 'Tags a snapshot, by default the current one. A tagged snapshot never expires.';
COMMENT ON FUNCTION lake_iceberg.data_file_stats(regclass) IS 'Lists the column bounds of each data file of a table, by field id.';
COMMENT ON FUNCTION lake_iceberg.data_file_stats(text) IS 'Lists the column bounds of each data file, for the URL of a metadata file or the name of a table.';
COMMENT ON FUNCTION lake_iceberg.deleted_rows IS 'Returns the rows that a table lost between two snapshots. A null end means the current snapshot.';
COMMENT ON FUNCTION lake_iceberg.drop_branch IS 'Removes a branch, with any changes that have not been published.';
COMMENT ON FUNCTION lake_iceberg.drop_tag IS 'Removes a tag, so that its snapshot can expire.';
COMMENT ON FUNCTION lake_iceberg.files(regclass) IS 'Lists the current data and delete files of a table, as its manifests have them.';
COMMENT ON FUNCTION lake_iceberg.files(text) IS 'Lists the current data and delete files, for the URL of a metadata file or the name of a table.';
COMMENT ON FUNCTION lake_iceberg.find_all_referenced_files(regclass) IS 'Lists each file that a snapshot or the metadata log of a table needs.';
COMMENT ON FUNCTION lake_iceberg.find_all_referenced_files(text) IS 'Lists each file that a snapshot or the metadata log needs, for the URL of a metadata file or the name of a table.';
COMMENT ON FUNCTION lake_iceberg.find_tables IS 'Lists the tables whose files are under a prefix, without registering them.';
COMMENT ON FUNCTION lake_iceberg.flush IS 'Writes the waiting rows of a buffered table to its files when this transaction commits.';
COMMENT ON FUNCTION lake_iceberg.force_push_object_store_catalog IS 'Writes the object-store catalog of this database now.';
COMMENT ON FUNCTION lake_iceberg.inserted_rows IS 'Returns the rows that a table gained between two snapshots. A null start means the empty table, and a null end the current snapshot.';
COMMENT ON FUNCTION lake_iceberg.lend_credentials IS 'Returns temporary S3 keys for the files of a table, limited to your privileges on it.';
COMMENT ON FUNCTION lake_iceberg.list_object_store_tables IS 'Lists the tables that a database has published in the object-store catalog.';
COMMENT ON FUNCTION lake_iceberg.metadata(regclass) IS 'Returns the Iceberg metadata of a table, with every snapshot that is kept.';
COMMENT ON FUNCTION lake_iceberg.metadata(text) IS 'Returns the Iceberg metadata, for the URL of a metadata file or the name of a table.';
COMMENT ON FUNCTION lake_iceberg.new_location IS 'Returns the default location of a table that lake_iceberg.commit_table would create.';
COMMENT ON FUNCTION lake_iceberg.publish_branch IS 'Gives main the changes made on a branch, as part of this transaction.';
COMMENT ON PROCEDURE lake_iceberg.purge IS 'Removes every deleted row of a table from its files, history and caches, or says what still has some.';
COMMENT ON FUNCTION lake_iceberg.recover_tables IS 'Registers every table under a prefix from its files alone, and reports on each.';
COMMENT ON FUNCTION lake_iceberg.register_table IS 'Creates a table from an existing Iceberg metadata file.';
COMMENT ON FUNCTION lake_iceberg.restore_table IS 'Brings back a dropped table, given its name or uuid.';
COMMENT ON FUNCTION lake_iceberg.rollback_to_snapshot IS 'Gives a table the rows that it had in a snapshot.';
COMMENT ON FUNCTION lake_iceberg.rollback_to_tag IS 'Gives a table the rows that it had in a tagged snapshot.';
COMMENT ON FUNCTION lake_iceberg.rollback_to_timestamp IS 'Gives a table the rows that it had at a time.';
COMMENT ON FUNCTION lake_iceberg.snapshots(regclass) IS 'Lists the snapshots that a table keeps. The times are in UTC.';
COMMENT ON FUNCTION lake_iceberg.snapshots(text) IS 'Lists the snapshots, for the URL of a metadata file or the name of a table. The times are in UTC.';
COMMENT ON FUNCTION lake_iceberg.table_size IS 'Returns the bytes of the committed data and delete files of a table.';
COMMENT ON FUNCTION lake_iceberg.tags(regclass) IS 'Lists the tags of a table.';
COMMENT ON FUNCTION lake_iceberg.tags(text) IS 'Lists the tags, for the URL of a metadata file or the name of a table.';
COMMENT ON VIEW lake_iceberg.dropped_tables IS 'Your dropped tables that lake_iceberg.restore_table can still bring back.';

COMMENT ON VIEW lake_table.buffers IS 'The committed rows of each buffered table that are not in its files yet.';
COMMENT ON VIEW lake_table.files IS 'The current data and delete files of the tables that you may read.';
COMMENT ON VIEW lake_table.health IS 'The size, small files, deletes, history and last vacuum of each table that you may read.';

COMMENT ON FUNCTION pg_catalog.to_postgres IS 'Returns its argument, and makes Postgres evaluate it in place of DuckDB.';
COMMENT ON VIEW pg_catalog.iceberg_namespace_properties IS 'The schemas and their properties, for JDBC and SQL catalog clients to read and change.';
COMMENT ON VIEW pg_catalog.iceberg_tables IS 'The Iceberg tables that you may read, each with its metadata file. JDBC and SQL catalog clients commit by changing it.';

DO $$
DECLARE
    name regclass;
BEGIN
    FOR name IN SELECT oid FROM pg_class WHERE relnamespace = 'lake_ducklake'::regnamespace AND relkind = 'v' LOOP
        EXECUTE format('COMMENT ON VIEW %s IS %L', name, 'Internal: a table of the DuckLake catalog, for DuckDB to read.');
    END LOOP;
END
$$;
