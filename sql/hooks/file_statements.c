/* The utility hook for statements that name files. Ordinary COPY passes through untouched. */
#include "files.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "commands/defrem.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parser.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

static ProcessUtility_hook_type next_utility;

/* A list of columns, as force_null takes, is written as in SQL. */
static char *
option_text(DefElem *option)
{
	char	   *text = "";
	ListCell   *cell;

	if (option->arg == NULL || !IsA(option->arg, List))
		return option->arg ? defGetString(option) : "true";
	foreach(cell, (List *) option->arg)
		text = psprintf("%s%s%s", text, *text ? "," : "",
						IsA(lfirst(cell), String) ? quote_identifier(strVal(lfirst(cell))) : "");
	return text;
}

List *
with_options(List *arguments, List *options)
{
	ListCell   *cell;

	foreach(cell, options)
	{
		DefElem    *option = lfirst(cell);

		arguments = lappend(lappend(arguments, option->defname), option_text(option));
	}
	return arguments;
}

List *
options_named(List *options, List *names)
{
	List	   *found = NIL;
	ListCell   *cell,
			   *name;

	foreach(cell, options)
		foreach(name, names)
		if (strcmp(((DefElem *) lfirst(cell))->defname, lfirst(name)) == 0)
			found = list_append_unique_ptr(found, lfirst(cell));
	return found;
}

static char *
option_value(List *options, char *name)
{
	List	   *found = options_named(options, list_make1(name));

	return found ? defGetString(linitial(found)) : NULL;
}

/* Whether it has a URL, a format or an option that Postgres's own COPY does not know. */
static bool
is_file_copy(CopyStmt *copy)
{
	char	   *format = option_value(copy->options, "format");
	char	   *name = copy->filename && !copy->is_program ? copy->filename : "";
	size_t		scheme = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789");

	return (scheme > 0 && strncmp(name + scheme, "://", 3) == 0) ||
		(format && (pg_strcasecmp(format, "parquet") == 0 || pg_strcasecmp(format, "json") == 0)) ||
		options_named(copy->options, list_make2("compression", "auto_detect"));
}

static uint64
run_copy(CopyStmt *copy, const char *text)
{
	if (copy->is_program)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("COPY with PROGRAM does not support this format or these options"));
	return copy->is_from ? copy_from_file(copy, text) : copy_to_file(copy, text);
}

/* From each column's name followed by its type. */
static List *
column_definitions(List *columns)
{
	List	   *definitions = NIL;

	for (int i = 0; i < list_length(columns); i += 2)
	{
		ColumnDef  *column = makeColumnDef(list_nth(columns, i), InvalidOid, -1, InvalidOid);

		column->typeName = linitial(raw_parser(list_nth(columns, i + 1), RAW_PARSE_TYPE_NAME));
		definitions = lappend(definitions, column);
	}
	return definitions;
}

static bool
lacks_columns(CreateStmt *create)
{
	ListCell   *cell;

	foreach(cell, create->tableElts)
		if (!IsA(lfirst(cell), Constraint))
			return false;
	return !create->inhRelations && !create->ofTypename;
}

/* Checks the privilege to create the table, so that no file is read in vain. */
static bool
is_taken(CreateStmt *create)
{
	Oid			existing;

	PreventCommandIfReadOnly("CREATE TABLE");
	RangeVarGetAndCheckCreationNamespace(create->relation, NoLock, &existing);
	return OidIsValid(existing);
}

static bool
needs_foreign_columns(CreateForeignTableStmt *create)
{
	Oid			server = get_foreign_server_oid(create->servername, true);

	return lacks_columns(&create->base) && OidIsValid(server) && is_file_server(server);
}

static void
infer_foreign_columns(CreateForeignTableStmt *create)
{
	if (is_taken(&create->base))
		return;

	RangeVar   *table = create->base.relation;
	List	   *names = list_make2(get_namespace_name(RangeVarGetCreationNamespace(table)), table->relname);
	List	   *columns = python_write("infer_foreign_columns", with_options(names, create->options));

	create->base.tableElts = list_concat(column_definitions(columns), create->base.tableElts);
}

static List *
source_options(CreateStmt *create)
{
	return options_named(create->options, list_make2("load_from", "definition_from"));
}

/* Takes the file's options out of the statement. Returns the COPY to run after it, if any. */
static CopyStmt *
prepare_table(CreateStmt *create)
{
	List	   *sources = source_options(create);
	bool		loads = option_value(sources, "load_from") != NULL;
	CopyStmt   *copy = makeNode(CopyStmt);
	List	   *names = NIL;
	ListCell   *cell;

	if (list_length(sources) > 1)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR), errmsg("only one load_from or definition_from may be given"));
	if (!loads && !lacks_columns(create))
		ereport(ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION), errmsg("definition_from needs an empty column list"));
	foreach(cell, create->options)
		names = lappend(names, ((DefElem *) lfirst(cell))->defname);
	copy->is_from = true;
	copy->filename = defGetString(linitial(sources));
	copy->options = options_named(create->options, python_read("read_options", names, NULL));
	create->options = list_difference_ptr(create->options, list_concat(sources, copy->options));
	if (is_taken(create))
		return NULL;
	if (lacks_columns(create))
		create->tableElts = list_concat(
			column_definitions(python_read("infer_columns", with_options(list_make1(copy->filename), copy->options), NULL)),
			create->tableElts);
	copy->relation = makeRangeVar(get_namespace_name(RangeVarGetCreationNamespace(create->relation)),
								  create->relation->relname, -1);
	return loads ? copy : NULL;
}

static bool
names_files(Node *statement)
{
	return ((IsA(statement, CopyStmt) && is_file_copy((CopyStmt *) statement)) ||
			(IsA(statement, CreateStmt) && source_options((CreateStmt *) statement)) ||
			(IsA(statement, CreateForeignTableStmt) && needs_foreign_columns((CreateForeignTableStmt *) statement))) &&
		extension_is_ready();
}

static void
process(PlannedStmt *plan, const char *text, bool read_only, ProcessUtilityContext context,
		ParamListInfo parameters, QueryEnvironment *environment, DestReceiver *receiver, QueryCompletion *completion)
{
	CopyStmt   *load = NULL;

	if (names_files(plan->utilityStmt))
	{
		plan = copyObject(plan);
		if (IsA(plan->utilityStmt, CopyStmt))
		{
			uint64		rows = run_copy((CopyStmt *) plan->utilityStmt, text);

			if (completion)
				SetQueryCompletion(completion, CMDTAG_COPY, rows);
			CommandCounterIncrement();
			return;
		}
		if (IsA(plan->utilityStmt, CreateStmt))
			load = prepare_table((CreateStmt *) plan->utilityStmt);
		else
			infer_foreign_columns((CreateForeignTableStmt *) plan->utilityStmt);
	}
	next_utility(plan, text, read_only, context, parameters, environment, receiver, completion);
	if (load)
	{
		CommandCounterIncrement();
		PushActiveSnapshot(GetTransactionSnapshot());
		copy_from_file(load, text);
		PopActiveSnapshot();
		CommandCounterIncrement();
	}
}

/* After init_ddl, so that the options of files are gone before those of tables are looked at. */
void
init_file_statements(void)
{
	next_utility = ProcessUtility_hook;
	ProcessUtility_hook = process;
}
