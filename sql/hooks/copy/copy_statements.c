/*
 * The forms of COPY that the library runs itself: with files, and into Iceberg tables.
 * pglake/backend/files/copy_statements.py decides what the options mean.
 */
#include "copy/copy.h"

#include "access/xact.h"
#include "commands/defrem.h"
#include "nodes/makefuncs.h"

/* Those of `options` that a plan names under `key`. */
List *
chosen_options(List *options, Jsonb *plan, const char *key)
{
	List	   *chosen = NIL;
	ListCell   *cell;

	foreach(cell, reply_strings(plan, key))
		chosen = lappend(chosen, find_option(options, strVal(lfirst(cell))));
	return chosen;
}

CopyPlan
plan_copy(CopyStmt *statement, Oid relid, List *attnums)
{
	CopyPlan	plan = {0};

	plan.path = new_spool(&plan.spool);

	List	   *about = list_concat(list_make3(statement->filename, FLAG(statement->is_program), plan.path),
									list_make3(oid_text(relid), nodeToString(attnums), FLAG(statement->attlist)));

	plan.reply = parse_reply(linitial(python_read(statement->is_from ? "plan_load" : "plan_export",
												  with_options(about, statement->options), NULL)));
	plan.members = reply_string(plan.reply, "members");
	plan.is_binary = reply_string(plan.reply, "binary") != NULL;
	plan.options = chosen_options(statement->options, plan.reply, "native");
	if (reply_string(plan.reply, "needs_header"))
		plan.options = lappend(list_delete_ptr(plan.options, find_option(plan.options, "header")),
							   makeDefElem("header", NULL, -1));
	if (!find_option(plan.options, "encoding"))
		plan.options = lappend(plan.options, makeDefElem("encoding", (Node *) makeString("UTF8"), -1));
	return plan;
}

/* What marks the COPY of load_new_table, or NULL. SQL cannot give an option of COPY a namespace. */
static DefElem *
new_table_mark(CopyStmt *copy)
{
	DefElem    *option = find_option(copy->options, "load_from");

	return option && option->defnamespace ? option : NULL;
}

/* Whether it has a URL, a format, a suffix or an option that Postgres's own COPY does not know. */
static bool
is_file_copy(CopyStmt *copy)
{
	DefElem    *option = find_option(copy->options, "format");
	char	   *format = option ? defGetString(option) : "";
	char	   *name = copy->filename && !copy->is_program ? copy->filename : "";
	char	   *suffix = strrchr(name, '.');
	size_t		scheme = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789");

	return (scheme > 0 && strncmp(name + scheme, "://", 3) == 0) ||
		pg_strcasecmp(format, "parquet") == 0 || pg_strcasecmp(format, "json") == 0 ||
		pg_strcasecmp(format, "delta") == 0 ||
		(!option && suffix && pg_strcasecmp(suffix, ".parquet") == 0) ||
		find_option(copy->options, "partition_by") || find_option(copy->options, "file_size_bytes") ||
		find_option(copy->options, "compression") || find_option(copy->options, "auto_detect") || new_table_mark(copy);
}

bool
is_own_copy(Node *statement)
{
	return IsA(statement, CopyStmt) &&
		((is_file_copy((CopyStmt *) statement) && extension_is_ready()) || is_bulk_copy((CopyStmt *) statement));
}

typedef struct Copy
{
	uint64		(*run) (CopyStmt *statement, const char *text);
	CopyStmt   *statement;
	const char *text;
	QueryCompletion *completion;
} Copy;

static void
copy_rows(void *argument)
{
	Copy	   *copy = argument;
	uint64		rows = copy->run(copy->statement, copy->text);

	if (copy->completion)
		SetQueryCompletion(copy->completion, CMDTAG_COPY, rows);
	CommandCounterIncrement();
}

void
run_copy(ProcessUtility_hook_type next, UTILITY_PARAMETERS)
{
	CopyStmt   *statement = copyObject((CopyStmt *) plan->utilityStmt);
	Copy		copy = {!is_file_copy(statement) ? copy_in_bulk : statement->is_from ? copy_from_file : copy_to_file,
	statement, text, completion};

	statement->options = list_delete_ptr(statement->options, new_table_mark(statement));
	run_as_statement(next, copy_rows, &copy, plan, text, context, completion);
}
