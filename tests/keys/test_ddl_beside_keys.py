"""DDL that reads or publishes a table's rows while the catalog is half changed."""


def test_a_referenced_partition_cannot_be_detached(twins):
    twins.same_as_heap("""CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id);
        CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1, 2) PARTITION BY LIST (id);
        CREATE TABLE p11 PARTITION OF p1 DEFAULT;
        CREATE TABLE empty (id int REFERENCES p);
        CREATE TABLE c (id int REFERENCES p); INSERT INTO p VALUES (1); INSERT INTO c VALUES (1)""")
    for small in (0, 1000):
        twins.lake.execute(f"SET pglake.small_table_rows = {small}")
        for statement in ("p DETACH PARTITION p1", "p1 DETACH PARTITION p11"):
            assert twins.same_error(f"ALTER TABLE {statement}").sqlstate == "23503"
    twins.same_as_heap("DELETE FROM c; ALTER TABLE p DETACH PARTITION p1")
    twins.same_as_heap("INSERT INTO p1 VALUES (3); TABLE p1")


def test_a_buffered_row_outlives_the_row_type_that_it_was_made_as(twins):
    twins.lake.execute("SET pglake.default_flush_interval = '1h'")
    twins.same_as_heap("""CREATE TABLE p (id int PRIMARY KEY, note varchar(5));
        CREATE TABLE c (id int REFERENCES p ON UPDATE CASCADE) PARTITION BY LIST (id);
        CREATE TABLE c1 PARTITION OF c DEFAULT""")
    twins.same_as_heap("INSERT INTO p VALUES (1, 'a'); INSERT INTO c VALUES (1)")
    twins.same_as_heap("UPDATE p SET id = 2")
    twins.same_as_heap("ALTER TABLE p ALTER note TYPE varchar(9)")
    twins.same_as_heap("SELECT * FROM p JOIN c USING (id)")
    twins.same_as_heap("DROP TABLE p, c")


def test_a_table_that_becomes_a_heap_table_takes_long_values(twins):
    long = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 2000) n)"
    twins.same_as_heap("CREATE TABLE narrow (id int); ALTER TABLE narrow SET ACCESS METHOD heap")
    twins.same_as_heap("CREATE TABLE t (id int PRIMARY KEY, note text)")
    twins.same_as_heap(f"INSERT INTO t VALUES (1, {long})")
    twins.same_as_heap("ALTER TABLE t SET ACCESS METHOD heap")
    twins.same_as_heap(f"INSERT INTO t VALUES (2, {long}); TABLE t")
    twins.same_as_heap("""SELECT relname, reltoastrelid > 0 FROM pg_class
                          WHERE oid IN ('t'::regclass, 'narrow'::regclass)""")
