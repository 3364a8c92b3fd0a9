/* The JSON of requests about queries, and of their replies. sidecar/queries.py answers them. */
#include "planner.h"

#include "miscadmin.h"
#include "pgtime.h"
#include "utils/builtins.h"
#include "utils/json.h"

char *
json_string(const char *text)
{
	StringInfoData json;

	initStringInfo(&json);
	escape_json(&json, text);
	return json.data;
}

/* Write what all requests have. The caller adds its own members and the closing brace. */
void
start_request(StringInfo request, const char *op, List *tables, Snapshot snapshot)
{
	initStringInfo(request);
	appendStringInfo(request, "{\"op\":\"%s\",\"database\":%u,\"tables\":%s,%s,\"time_zone\":%s", op,
					 MyDatabaseId, table_references(tables, snapshot), request_context(false),
					 json_string(pg_get_timezone_name(session_timezone)));
}

/* A node tree as a JSON string, without the positions that would tell equal trees apart. */
char *
shape_text(void *node)
{
	static const char field[] = " :location ";
	char	   *text = nodeToString(node);
	StringInfoData shape;

	initStringInfo(&shape);
	for (char *next; (next = strstr(text, field)) != NULL;)
	{
		next += strlen(field);
		appendBinaryStringInfo(&shape, text, next - text);
		text = next + strspn(next, "0123456789");
		if (text != next)
			appendStringInfoString(&shape, "-1");
	}
	appendStringInfoString(&shape, text);
	return json_string(shape.data);
}

Jsonb *
parse_reply(const char *reply)
{
	return DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(reply)));
}

/* Every member of a reply is a list of strings, which come back as String nodes. */
List *
reply_strings(Jsonb *reply, const char *key)
{
	JsonbValue *array = getKeyJsonValueFromContainer(&reply->root, key, strlen(key), NULL);
	JsonbValue *item;
	List	   *strings = NIL;

	while (array &&
		   (item = getIthJsonbValueFromContainer(array->val.binary.data, list_length(strings))))
		strings = lappend(strings, makeString(pnstrdup(item->val.string.val, item->val.string.len)));
	return strings;
}

/* The first of them, or NULL. */
char *
reply_string(Jsonb *reply, const char *key)
{
	List	   *strings = reply_strings(reply, key);

	return strings ? strVal(linitial(strings)) : NULL;
}
