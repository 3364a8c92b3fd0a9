/*
 * The Iceberg tables that running DDL statements have touched. Until such a statement ends, the
 * stored definition describes the old files, which a rewrite is reading.
 */
#include "table/table.h"

#include "access/table.h"
#include "utils/inval.h"
#include "utils/memutils.h"

DdlStatement *running_statement = NULL;

static Change *
find_change(DdlStatement *statement, Oid relid)
{
	ListCell   *cell;

	foreach(cell, statement->changes)
		if (((Change *) lfirst(cell))->relid == relid)
			return lfirst(cell);
	return NULL;
}

static Change *
find_any_change(Oid relid)
{
	Change	   *change = NULL;

	for (DdlStatement *statement = running_statement; statement && !change; statement = statement->outer)
		change = find_change(statement, relid);
	return change;
}

Pending *
contents_of(Oid relid)
{
	Relation	relation = RelationIdGetRelation(relid);
	Pending    *pending = is_iceberg(relation) ? pending_of(relation) : NULL;

	RelationClose(relation);
	return pending;
}

Change *
touch_table(Oid relid, List *options)
{
	MemoryContext outer = MemoryContextSwitchTo(running_statement->memory);
	Change	   *change = find_change(running_statement, relid);

	if (!change)
	{
		change = palloc0(sizeof(Change));
		change->relid = relid;
		change->contents = is_iceberg_oid(relid) ? contents_of(relid) : NULL;
		change->defined = change->contents != NULL;
		running_statement->changes = lappend(running_statement->changes, change);
	}
	change->options = list_concat(change->options, options);
	MemoryContextSwitchTo(outer);
	return change;
}

void
store_options(Change *change)
{
	List	   *options = change->options;

	change->options = NIL;
	if (options)
		python_write("change_options", lcons(oid_text(change->relid), options));
}

bool
table_is_changing(Oid relid)
{
	Change	   *change = find_any_change(relid);

	if (change)
		store_options(change);
	return change != NULL;
}

/* Of a table that is changing; NULL if it has yet to be derived. */
char *
derived_definition(Oid relid)
{
	return find_any_change(relid)->derived;
}

/* Only the access method's own scan then makes the stored columns fit. */
bool
has_altered_columns(Oid relid)
{
	Change	   *change = find_any_change(relid);

	return change && change->alters_columns;
}

/* One of "same", "changed" and "outdated". The last comes with the definition to rewrite for. */
char *
settle_definition(Change *change)
{
	Pending    *contents = contents_of(change->relid);
	bool		has_new_values = change->contents && change->alters_columns && contents->replaced;
	char	   *rewritten = change->contents == contents ? "" : has_new_values ? "altered" : "replaced";
	List	   *reply = python_write("settle", list_make3(oid_text(change->relid), rewritten, change->derived));

	change->derived = lsecond(reply) ? MemoryContextStrdup(GetMemoryChunkContext(change), lsecond(reply)) : NULL;
	change->contents = contents;
	if (strcmp(linitial(reply), "changed") == 0)
	{
		contents->must_publish = true;
		CacheInvalidateRelcacheByRelid(change->relid);
	}
	return linitial(reply);
}

/* For a scan of rows that the running statement has written: by an event trigger, say, or for an index. */
void
define_if_new(Oid relid)
{
	Change	   *change = find_any_change(relid);

	if (!change)
		return;
	store_options(change);
	if (!change->defined)
		python_write("define", list_make1(oid_text(relid)));
	else if (change->contents && change->contents != contents_of(relid))
		settle_definition(change);
	change->defined = true;
}

/* Postgres rewrites a table to widen a column. It then finds no rows, and the files stay. */
bool
skip_rewrite(Relation relation)
{
	Oid			relid = RelationGetRelid(relation);
	Oid			transient = transient_table(relation);

	if (!running_statement || !running_statement->retyped || !is_iceberg_oid(transient) ||
		!python_read("only_widened", lcons(oid_text(relid), list_copy(running_statement->retyped)), NULL))
		return false;

	Relation	successor = table_open(transient, NoLock);

	inherit_tids(relation, successor);
	start_contents(relation, FILE_NUMBER(successor), pending_of(relation));
	table_close(successor, NoLock);
	return true;
}
