"""Random jsonb, and random queries that look into it, over `docs (id int, doc jsonb, key text)`."""

import json
from random import Random

KEYS = ["a", "b", "c", "a", "b", "0", "-1", "", "a.b", 'q"\\', "*", "~/", "é", "long key, 1.50"]
NUMBERS = [
    *("0", "1", "1.0", "1.50", "1.5", "-0.010", "2.5", "-2.5", "10", "100.00", "0.0", "40000"),
    *("0.000000000000000000001", "123456789012345678901234567890.10", "9007199254740993"),
]
STRINGS = [
    *("a", "b", "", "1.50", "1", "true", "null", "[1,2]", '{"a":1}', "x, y:z", "a.1e999", "é😀"),
    *('"', "\\", "\\u001F", "\x1f\x0b\n\x7f", "\\\x1b", "2024-02-29", "/"),
]
#: As only other programs write them.
RAW_NUMBERS = ["1e2", "1.5E-3", "-0", "-0.0"]


def document(random, depth=3, *, raw=False):
    """JSON text. Raw text is now and then one that only Postgres can settle."""
    chance = random.random()
    if depth and chance < 0.25 + 0.15 * depth:
        keys = random.choices(KEYS, k=random.randrange(6))
        keys = keys if raw and random.random() < 0.1 else dict.fromkeys(keys)
        pairs = (f"{json.dumps(key)}:{document(random, depth - 1, raw=raw)}" for key in keys)
        return f"{{ {','.join(pairs)}}}"
    if depth and chance < 0.5 + 0.14 * depth:
        items = (document(random, depth - 1, raw=raw) for _ in range(random.randrange(4)))
        return f"[{' ,'.join(items)}]"
    numbers = NUMBERS + RAW_NUMBERS * (raw and random.random() < 0.2)
    return random.choice(
        random.choice([numbers, numbers, [*map(json.dumps, STRINGS)], ["true", "false", "null"]])
    )


def _record(random):
    return "{" + ", ".join(f'"{k}": {document(random, 0)}' for k in random.sample("abcA", 3)) + "}"


def _quoted(text):
    return "'" + text.replace("'", "''") + "'"


def rows(seed, count):
    """The rows of the table, from 100 different documents."""
    random = Random(seed)
    texts = [document(random) for _ in range(84)]
    texts += [f"[{document(random, 1)}, {_record(random)}, {_record(random)}]" for _ in range(15)]
    documents = ", ".join(["NULL", *map(_quoted, texts)])
    keys = ", ".join(["NULL", *map(_quoted, KEYS)])
    return f"""SELECT n AS id, (ARRAY[{documents}]::jsonb[])[1 + n % 100] AS doc,
                      (ARRAY[{keys}])[1 + n % {len(KEYS) + 1}] AS key
               FROM generate_series(1, {count}) n"""


#: Each <name> is replaced by one of that name's forms.
FORMS = {
    "part": [
        *("doc", "doc", "(doc -> <key>)", "(doc -> <key>)", "(<part> -> <key>)", "(<part> -> key)"),
        *("(<part> -> <index>)", "(<part> #> <keys>)", "(<part>)[<key>]", "(doc)[<key>][<index>]"),
        *("jsonb_extract_path(doc, <key>, <key>)", "coalesce(<part>, <document>)"),
        *("(<part> -> id % 5 - 2)", "jsonb_path_query_first(<part>, <path>)"),
    ],
    "value": [
        *("<part>", "<part> ->> <key>", "<part> ->> <index>", "<part> #>> <keys>", "<part>::text"),
        *("<part> ->> key", "jsonb_extract_path_text(<part>, <key>)", "jsonb_typeof(<part>)"),
        *("<test>", "jsonb_path_query_array(<part>, <path>)", "<part> #>> '{}'"),
    ],
    "test": [
        *("<part> @> <document>", "<document> <@ <part>", "<part> ? <key>", "<part> ? key"),
        *("<part> ?| <keys>", "<part> ?& <keys>", "<part> = <document>", "<part> <> <part>"),
        *("<part> IN (<document>, <document>)", "<part> ->> <key> = 'a'", "<part> IS NULL"),
        *("<part> @? <path>", "<part> @@ <predicate>", "jsonb_path_exists(<part>, <path>)"),
        "<part> @? '$[*] ? (<members>)'",
    ],
    "members": [
        *("@.a <sign> <literal>", "@.b <sign> <literal>", "!(<members>)"),
        *("(@.c <sign> <literal> || <members>)", "@.a <sign> <literal> && <members>"),
    ],
    "object": ["CASE jsonb_typeof(<same>) WHEN 'object' THEN <same> END"],
    "array": ["CASE jsonb_typeof(<same>) WHEN 'array' THEN <same> END"],
    "number": ["jsonb_typeof(<same>) = 'number' AND length(<same>::text) < 9"],
    "rows": [
        *("jsonb_array_elements(<array>)", "jsonb_array_elements_text(<array>)"),
        *("jsonb_object_keys(<object>)", "jsonb_path_query(<part>, <path>)"),
    ],
    "pairs": ["jsonb_each(<object>)", "jsonb_each_text(<object>)"],
    "query": [
        *["SELECT id, <value>, <value> FROM docs"] * 4,
        *["SELECT count(*), sum(id) FROM docs WHERE <test>"] * 4,
        "SELECT count(*), min(id), count(DISTINCT <part>) FROM docs GROUP BY <same>",
        "SELECT id, CASE WHEN <number> THEN <same>::<type> END FROM docs",
        "SELECT sum(CASE WHEN <number> THEN (<same> #>> '{}')::numeric END) FROM docs",
        "SELECT id, jsonb_array_length(<array>), <object> - <key> FROM docs",
        "SELECT id, r.* FROM docs, <rows> WITH ORDINALITY r",
        "SELECT id, r.* FROM docs, <pairs> WITH ORDINALITY r",
        "SELECT id, e -> <key>, e ->> <key> FROM docs, jsonb_array_elements(<array>) e",
        "SELECT id, <rows> FROM docs",
        "SELECT id, r.* FROM docs, jsonb_to_record(<object>) r (a text, b varchar, d int)",
        "SELECT count(*), sum(hashtext(concat(id, <value>))) FROM docs WHERE id > 7",
        "SELECT id FROM docs WHERE <test> ORDER BY <part> DESC, id LIMIT 40",
        "SELECT id, <value> FROM (SELECT id, key, <part> AS doc FROM docs) d WHERE <test>",
    ],
    "type": ["numeric", "int", "bigint", "float4", "float8"],
    "index": ["0", "1", "2", "-1", "-2"],
    "keys": ["ARRAY[<key>]", "ARRAY[<key>, <key>]", "ARRAY[<key>, ' +1']", "'{}'::text[]"],
    "literal": ["1", "1.5", "-2.50", "10", '"a"', '"1.50"', "true", "null", "9007199254740993"],
    "steps": [
        "",
        ".a",
        ".b",
        "[*]",
        "[0]",
        "[1]",
        '."a.b"',
        "<steps><steps>",
        "<steps> ? (<inner>)",
    ],
    "inner": [
        *("@<steps> <sign> <literal>", "<literal> <sign> @<steps>", "exists(@<steps>)"),
        *("@ <sign> <literal>", "@.a <sign> <literal>", "<inner> && <inner>", "!(<inner>)"),
        *("(<inner> || @.b == 1)", "(<inner>) is unknown"),
    ],
    "sign": ["==", "!=", "< ", "<= ", " >", " >="],
    "path": ["'$<steps><steps>'"],
    "predicate": ["'$<steps> <sign> <literal>'", "'exists($<steps>) && $.a <sign> <literal>'"],
}


def query(seed):
    random = Random(seed)
    made = {
        "key": lambda: _quoted(random.choice(KEYS)),
        "document": lambda: _quoted(document(random, random.randrange(3))) + "::jsonb",
    }

    def expand(name):
        if name in made:
            return made[name]()
        first, *rest = random.choice(FORMS[name]).split("<")
        for piece in rest:
            inner, _, after = piece.partition(">")
            first += expand(inner) + after if inner in made or inner in FORMS else f"<{piece}"
        return first

    same = expand("part")
    made["same"] = lambda: same
    return expand("query")
