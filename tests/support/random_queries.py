"""Random queries with exactly one right answer, over three small tables and a larger one."""

from itertools import count
from random import Random

#: By the kind of value that they give to expressions.
COLUMNS = {
    "int": {"i": "int", "j": "smallint", "k": "bigint"},
    "num": {"n": "numeric(9,2)", "m": "numeric(6,3)", "u": "numeric"},
    "float": {"f": "float8"},
    "text": {"s": "text", "v": "varchar(4)"},
    "char": {"c": "char(2)", "e": "char(4)"},
    "date": {"d": "date"},
    "stamp": {"t": "timestamp", "z": "timestamptz"},
    "bool": {"b": "bool"},
}
VALUES = {
    "int": ["0", "1", "2", "3", "-1", "5", "12"],
    "num": ["0", "1", "1.0", "1.5", "2.25", "-0.125", "3", "12.00", "0.01"],
    "float": ["0", "1", "0.5", "-2.5", "3", "NaN"],
    "text": ["", "a", "a ", "B", "ab", "é", "b%"],
    "char": ["", "a", "B", "ab", "a\t"],
    "date": ["2020-01-31", "2020-02-29", "2020-11-01", "1999-12-31"],
    "stamp": ["2020-01-31", "2020-02-29 12:00", "2020-11-01 01:30", "1999-12-31 23:59:59.5"],
    "bool": ["true", "false"],
}
TYPES = {kind: next(iter(columns.values())).split("(")[0] for kind, columns in COLUMNS.items()}
TYPES["char"] = "bpchar"
COMPARISONS = ["=", "=", "<>", "<", "<=", ">", ">="]
WAYS = ["", " DESC", " NULLS FIRST", " DESC NULLS LAST"]
#: Each <kind> is replaced by an expression of that kind.
FORMS = {
    "int": [
        *("(<int> + <int>)", "(<int> - <int>)", "(<int> * <int>)", "(<int> / nullif(<int>, 0))"),
        *("(<int> % 3)", "abs(<int>)", "length(<text>)", "(<num>)::int", "(<date> - <date>)"),
        *("strpos(<text>, <text>)", "(<int> & 6)", "(<bool>)::int", "octet_length(<char>)"),
        *(
            "width_bucket(<num>, -1, 2.5, 7)",
            "width_bucket(<float>, 3, 0, 4)",
            "num_nulls(<text>, <num>)",
        ),
        *(
            "array_position(ARRAY[<text>, <text>], <text>)",
            "cardinality(string_to_array(<text>, 'a'))",
        ),
        *(
            "regexp_count(<text>, '\\w')",
            "(ARRAY[<int>, 2::int8] || (<int>)::int8)[(<int>)::int]",
            "((<int>)::int << 3)",
        ),
    ],
    "num": [
        *("(<num> + <num>)", "(<num> - <int>)", "(<num> * <num>)", "(<num> / nullif(<num>, 0))"),
        *("(<num> / 2)", "(<int> / -0.25)", "(<num> / 100.0)", "(<num> / 7)", "(<num> % 2)"),
        *("round(<num>, 1)", "floor(<num>)", "ceil(<num>)", "trunc(<num>, 2)", "abs(<num>)"),
        *("(- <num>)", "(<int>)::numeric", "sign(<num>)", "extract(year from <stamp>)"),
        *("extract(month from <date>)", "extract(second from <stamp>)", "(<num>)::numeric(12,1)"),
        *("floor(extract(epoch from <stamp>) / 300)", "ceil(<num> / 3)", "round(<num> / 0.3, 1)"),
        "extract(day from age(<stamp>, <stamp>))",
    ],
    "float": [
        *("(<float> + <float>)", "(<float> * 2)", "(<int>)::float8", "abs(<float>)"),
        *("(<num>)::float8", "sqrt(abs(<float>))", "date_part('epoch', <stamp> - <stamp>)"),
    ],
    "text": [
        *("(<text> || <text>)", "upper(<text>)", "substr(<text>, (<int>)::int, 2)"),
        *("(<char>)::text", "(<num>)::text", "concat(<char>, <int>)", "btrim(<text>)"),
        *("left(<text>, 1)", "lpad(<text>, 3)", "replace(<text>, 'a', <text>)", "lower(<text>)"),
        *("split_part(<text>, 'a', 2)", "to_char(<stamp>, 'YYYY-MM')", "(<text>)::varchar(1)"),
        *(
            "format('%s-%L', <num>, <text>)",
            "to_char(<stamp>, 'FMDDth Month IW')",
            "reverse(<text>)",
        ),
        *(
            "regexp_replace(<text>, '^(a?)(.*)$', '\\2')",
            "regexp_replace(<text>, '(\\w)(b*)', '\\2\\1', 'g')",
        ),
        *(
            "(regexp_match(<text>, '(a|é)(.)?', 'i'))[2]",
            "array_to_string((ARRAY[<text>, <text>])[(<int>)::int:], '+')",
        ),
    ],
    "char": ["(<text>)::char(3)"],
    "date": ["(<date> + (<int>)::int)", "(<stamp>)::date"],
    "stamp": [
        *("(<stamp> + interval '1 month 1 hour')", "(<stamp> - <int> % 9 * interval '1 day')"),
        *("date_trunc('day', <stamp>)", "date_trunc('month', <stamp>)", "(<date>)::timestamp"),
        *("date_trunc('hour', <stamp>)", "(<stamp> AT TIME ZONE 'UTC')"),
        *("(<stamp> AT TIME ZONE 'America/New_York')", "(<stamp> + (<stamp> - <stamp>) / 7)"),
        *("to_timestamp(<num>)", "(<stamp> + make_interval(0, 1, 0, (<int>)::int, 0, 0, 0.5))"),
    ],
    "bool": [
        *("(<bool> AND <bool>)", "(<bool> AND <bool>)", "(<bool> OR <bool>)", "(NOT <bool>)"),
        *("(<bool> IS NOT TRUE)", "(<text> LIKE 'a%')", "(<char> LIKE 'a_')"),
        *("(<text> ILIKE 'b%')", "(<text> NOT LIKE <text>)", "(<int> > ALL (ARRAY[<int>, 1]))"),
        *("(<int> < <num>)", "(<date> <= <stamp>)", "(<text> ~ '^a|é')", "(<char> = <text>)"),
        *("((<int>, <text>) < (<int>, <text>))", "(<text> ~* '\\yÉ')", "(<text> ILIKE <text>)"),
        *(
            "(<text> = ANY (string_to_array(<text>, ' ')))",
            "(ARRAY[(<text>)::text] <@ string_to_array(<text>, 'b'))",
        ),
        "(ARRAY[<date>, <date>] = ARRAY[<date>, <date>])",
    ],
}
#: Forms for any kind.
CHOICES = [
    *("coalesce(<?>, <?>)", "nullif(<?>, <?>)", "greatest(<?>, <?>)"),
    *("CASE WHEN <bool> THEN <?> ELSE <?> END", "CASE <int> WHEN 1 THEN <?> WHEN 2 THEN <?> END"),
]
#: Makes values that are equal also look the same, for when any one of them may be chosen.
CANONICAL = {"num": "round({}, 3)", "char": "({})::char(4)", "float": "({} + 0)"}
PEER_FRAMES = [
    *("", "RANGE BETWEEN 1 PRECEDING AND 2 FOLLOWING", "GROUPS 1 PRECEDING EXCLUDE TIES"),
    "RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING EXCLUDE GROUP",
]
#: A function that counts as its body, and one that only Postgres can run, which divides a query.
OPAQUE = """CREATE FUNCTION public.inlined(anyelement) RETURNS anyelement
    LANGUAGE sql IMMUTABLE PARALLEL SAFE AS 'SELECT CASE WHEN $1 IS NOT NULL THEN $1 END';
    CREATE FUNCTION public.opaque(anyelement) RETURNS anyelement
    LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN $1; END';"""


def tables(seed=0):
    """A script that creates and fills p, q and r."""
    random, script = Random(seed), []
    kinds = [kind for kind, columns in COLUMNS.items() for _ in columns]
    listed = ", ".join(f"{n} {t}" for columns in COLUMNS.values() for n, t in columns.items())
    for name, size in (("p", 14), ("q", 9), ("r", 4)):
        rows = (
            ", ".join(
                "NULL" if random.random() < 0.2 else f"'{random.choice(VALUES[k])}'" for k in kinds
            )
            for _ in range(size)
        )
        script.append(
            f"CREATE TABLE {name} ({listed}); INSERT INTO {name} VALUES ({'), ('.join(rows)})"
        )
    return ";".join(script)


def many_rows():
    """A script that makes `many`: large enough to be sampled, and distinct only in k."""
    names = [name for columns in COLUMNS.values() for name in columns]
    listed = ", ".join("k + 20 * copy AS k" if name == "k" else name for name in names)
    copies = "(TABLE p UNION ALL TABLE q) once, generate_series(0, 99) copy"
    return f"CREATE TABLE many AS SELECT {listed} FROM {copies} WHERE copy % 7 <> coalesce(i, 1)"


def columns_of(alias):
    return [(kind, f"{alias}.{name}") for kind, names in COLUMNS.items() for name in names]


class Generator:
    """A scope is a list of (kind, SQL) that an expression may use."""

    def __init__(self, seed, opacity):
        self.random, self.names, self.ctes = Random(seed), count(), []
        self.opacity = opacity
        self.pick = self.random.choice

    def chance(self, probability):
        return self.random.random() < probability

    def kinds(self, least, most):
        return self.random.choices([*TYPES, "int", "num"], k=self.random.randint(least, most))

    def constant(self, kind):
        text = "NULL" if self.chance(0.05) else f"'{self.pick(VALUES[kind])}'"
        return f"{text}::{TYPES[kind]}"

    def column(self, kind, scope):
        columns = [sql for its_kind, sql in scope if its_kind == kind]
        return self.pick(columns) if columns else self.constant(kind)

    def canonical(self, kind, sql):
        return CANONICAL.get(kind, "{}").format(sql)

    def expression(self, kind, scope, depth):
        if self.opacity and self.chance(self.opacity):
            function = self.pick(["opaque", "opaque", "inlined"])
            return f"{function}({self.expression(kind, scope, depth)})"
        if depth <= 0 or (kind != "bool" and self.chance(0.4)):
            return self.constant(kind) if self.chance(0.15) else self.column(kind, scope)
        if self.chance(0.08):
            return f"({self.query([kind], scope, depth - 1, one_row=True)})"
        if kind == "bool" and self.chance(0.55):
            return self.test(scope, depth)
        form = self.pick(CHOICES if self.chance(0.3) else FORMS[kind]).replace("<?>", f"<{kind}>")
        for inner in TYPES:
            first, *rest = form.split(f"<{inner}>")
            form = first + "".join(self.expression(inner, scope, depth - 1) + r for r in rest)
        return form

    def test(self, scope, depth):
        (kind,), operator = self.kinds(1, 1), self.pick(COMPARISONS)
        left, no = self.expression(kind, scope, depth - 1), self.pick(["", "NOT "])
        match self.random.randrange(12):
            case 0:
                return f"({left} IS {no}NULL)"
            case 1:
                items = self.constant(kind), self.expression(kind, scope, 0), self.constant(kind)
                return f"({left} {no}IN ({', '.join(items)}))"
            case 2:
                return f"({left} IS {no}DISTINCT FROM {self.expression(kind, scope, depth - 1)})"
            case 3:
                return f"({no}EXISTS ({self.query(self.kinds(1, 1), scope, depth - 1)}))"
            case 4:
                quantifier = self.pick([f"{no}IN", f"{operator} ANY", f"{operator} ALL"])
                return f"({left} {quantifier} ({self.query([kind], scope, depth - 1)}))"
            case 5 if self.chance(0.4):
                rows = self.query([kind, "int"], scope, depth - 1)
                return f"(({left}, {self.column('int', scope)}) {no}IN ({rows}))"
            case 6 | 7 | 8:
                return f"({self.column(kind, scope)} {operator} {self.constant(kind)})"
        return f"({left} {operator} {self.expression(kind, scope, depth - 1)})"

    def source(self, outer, depth):
        """An item of a FROM clause, and its columns."""
        alias = f"t{next(self.names)}"
        if depth > 0 and self.chance(0.35):
            (left, ours), join = (
                self.source(outer, depth - 1),
                self.pick(["", "LEFT", "RIGHT", "FULL"]),
            )
            lateral = join in ("", "LEFT") and self.chance(0.3)
            right, theirs = self.source(outer + ours * lateral, depth - 1)
            kind = self.pick(["int", "int", "num", "text", "char"])
            on = f"{self.column(kind, ours)} = {self.column(kind, theirs)}"
            if self.chance(0.5):
                on += f" AND {self.expression('bool', ours + theirs, 1)}"
            return f"({left} {join} JOIN {right} ON {on})", ours + theirs
        if depth > 0 and self.chance(0.4):
            kinds = self.kinds(2, 4)
            body = f"LATERAL ({self.query(kinds, outer, depth - 1)})"
            if self.chance(0.3):
                kinds, body = self.cte(kinds, depth - 1)
            return f"{body} {alias}", [(kind, f"{alias}.x{n}") for n, kind in enumerate(kinds)]
        return f"{self.table()} {alias}", columns_of(alias)

    def table(self):
        return self.pick("pqr")

    def cte(self, kinds, depth):
        if not self.ctes or self.chance(0.5):
            body = self.query(kinds, [], depth)
            self.ctes.append((kinds, f"w{len(self.ctes)}", body))
        return self.pick(self.ctes)[:2]

    def aggregate(self, kind, scope, over=""):
        argument = self.expression(kind, scope, 1)
        if not any(sql in argument for _, sql in scope):
            return self.constant(kind)
        names = {"int": ["count", "sum"], "bool": ["bool_or"]}
        names["num"] = ["sum", "avg", "sum", self.pick(["variance", "stddev_pop"])]
        name = self.pick(names.get(kind, []) + ["min", "max"] * (kind != "bool"))
        if not over and kind in ("int", "text", "date", "stamp") and self.chance(0.2):
            ordered = self.pick(["mode()", "percentile_disc(0.4)"])
            return f"{ordered} WITHIN GROUP (ORDER BY {argument}{self.pick(['', ' DESC'])})"
        distinct = "DISTINCT " * (not over and self.chance(0.2))
        if distinct or name in ("min", "max"):
            argument = self.canonical(kind, argument)
        if distinct and name == "count" and self.chance(0.6):
            argument = f"({argument}, {self.column(self.kinds(1, 1)[0], scope)})"
        only = f" FILTER (WHERE {self.expression('bool', scope, 1)})" * self.chance(0.2)
        call = f"{name}({distinct}{argument}){only}{over}"
        return f"({call})::bigint" if kind == "int" else call

    def window(self, kind, scope):
        """Over peers only, so that the order within them does not matter."""
        order = self.column(self.pick(["int", "num"]), scope) + self.pick(["", " DESC"])
        partition = f"PARTITION BY {self.column(self.kinds(1, 1)[0], scope)}" * self.chance(0.6)
        over = f" OVER ({partition} ORDER BY {order} {self.pick(PEER_FRAMES)})"
        if kind == "int" and self.chance(0.5):
            return f"{self.pick(['rank', 'dense_rank'])}(){over}"
        if self.chance(0.4):
            less = f"{self.column(kind, scope)} - " * (kind == "num" and self.chance(0.4))
            return less + self.aggregate(kind, scope, f" OVER ({partition})")
        return self.aggregate(kind, scope, over)

    def select(self, kinds, outer, depth, one_row):
        source, own = self.source(outer, depth)
        scope, group = own * 3 + outer, ""
        where = f" WHERE {self.expression('bool', scope, depth + 1)}" * self.chance(0.6)
        if one_row or self.chance(0.35):
            keys = [] if one_row else self.kinds(0, 2)
            keys = [(k, self.canonical(k, self.column(k, own))) for k in keys if k in dict(own)]
            if listed := ", ".join(sql for _, sql in keys):
                group = " GROUP BY " + self.pick(["{}", "{}", "ROLLUP ({})", "CUBE ({})"]).format(
                    listed
                )
            results = [(kind, self.aggregate(kind, own)) for kind in [*kinds, "num"]]
            # A sublink would take an aggregate for its own, or not see a key that is an expression.
            scope, depth = keys * 2 + results, 0
            group += f" HAVING {self.column('num', results)} > 1" * self.chance(0.2)
            group = group or " GROUP BY ()"
        targets = [
            self.window(k, scope)
            if not group and self.chance(0.12)
            else self.expression(k, scope, depth + (not group))
            for k in kinds
        ]
        if not group and not one_row and "text" in kinds and self.chance(0.15):
            texts = ", ".join(self.expression("text", scope, 1) for _ in range(2))
            targets[kinds.index("text")] = f"unnest(ARRAY[{texts}])"
        if distinct := self.chance(0.15):
            targets = list(map(self.canonical, kinds, targets))
        listed = ", ".join(f"{target} AS x{n}" for n, target in enumerate(targets))
        return f"SELECT {'DISTINCT ' * distinct}{listed} FROM {source}{where}{group}"

    def same_looking(self, kinds, query):
        listed = ", ".join(f"{self.canonical(k, f'x{n}')} AS x{n}" for n, k in enumerate(kinds))
        return f"SELECT {listed} FROM ({query}) t{next(self.names)}"

    def query(self, kinds, outer, depth, *, one_row=False):
        if not one_row and depth > 0 and self.chance(0.15):
            operator = self.pick(["UNION", "UNION", "INTERSECT", "EXCEPT"]) + self.pick(
                ["", " ALL"]
            )
            arms = [self.query(kinds, outer, depth - 1) for _ in range(2)]
            arms = arms if operator == "UNION ALL" else [self.same_looking(kinds, a) for a in arms]
            return f"({arms[0]}) {operator} ({arms[1]})"
        query = self.select(kinds, outer, depth, one_row)
        if self.chance(0.12):
            order = ", ".join(f"{n + 1}{self.pick(WAYS)}" for n in range(len(kinds)))
            limit = self.pick(["LIMIT 3", "LIMIT 2 OFFSET 1", "FETCH FIRST 2 ROWS WITH TIES"])
            return f"{self.same_looking(kinds, query)} ORDER BY {order} {limit}"
        return query

    def with_clause(self):
        ctes = ", ".join(f"{name} AS ({body})" for _, name, body in self.ctes)
        return ctes and f"WITH {ctes} "


class Reducible(Generator):
    """Its first table is `many`, and its queries leave few of those rows."""

    has_many = False

    def table(self):
        self.has_many, had_many = True, self.has_many
        return self.pick("qr") if had_many else "many"

    def reducible(self):
        kinds = self.kinds(1, 3)
        if self.chance(0.25):
            return self.select(kinds, [], 1, one_row=True)
        source, own = self.source([], 1)
        where = f" WHERE {self.expression('bool', own, 2)}" * self.chance(0.6)
        kinds = [*kinds[:-1], self.pick([kinds[-1], "text"])]
        keys = [self.canonical(kind, self.expression(kind, own, 1)) for kind in kinds]
        listed = ", ".join(keys)
        numbers = ", ".join(str(n + 1) for n in range(len(keys)))
        if self.chance(0.15):
            return f"SELECT DISTINCT {listed} FROM {source}{where}"
        if self.chance(0.25):
            order = ", ".join(f"{len(keys) - n}{self.pick(WAYS)}" for n in range(len(keys)))
            limit = self.pick(["LIMIT 3", "LIMIT 2 OFFSET 400", "FETCH FIRST 2 ROWS WITH TIES"])
            return f"SELECT {listed} FROM {source}{where} ORDER BY {order} {limit}"
        results = ", ".join(self.aggregate(kind, own) for kind in self.kinds(1, 3))
        group = self.pick(["{}", "{}", "{}", "ROLLUP ({})"]).format(numbers)
        return f"SELECT {listed}, count(*), {results} FROM {source}{where} GROUP BY {group}"


def random_reduction(seed, opacity=0.12):
    """A query of `many`, in which many expressions are passed through `OPAQUE`."""
    generator = Reducible(seed, opacity)
    query = generator.reducible()
    return generator.with_clause() + query


def random_ranking(seed):
    """The first rows or groups of `many`, where text breaks the ties of a number."""
    generator, own = Reducible(seed, 0), columns_of("many")
    text = generator.expression("text", own, 1)
    where = f" WHERE {generator.expression('bool', own, 1)}" * generator.chance(0.4)
    number, group = generator.pick([("k / 40", ""), ("k", ""), ("count(*)", " GROUP BY 2")])
    order = f"1{generator.pick(WAYS)}, 2{generator.pick(WAYS)}"
    limit = generator.pick(["LIMIT 1", "LIMIT 30 OFFSET 70", "FETCH FIRST 3 ROWS WITH TIES"])
    query = f"SELECT {number}, {text} || k % 9 FROM many{where}{group} ORDER BY {order} {limit}"
    return generator.with_clause() + query


def random_repeats(seed, runs):
    """Queries of `many` that differ only in the constants that its columns are compared with."""
    generator, own = Reducible(seed, 0), columns_of("many")
    kinds, joiner = generator.kinds(1, 2), generator.pick([" AND ", " AND ", " OR "])
    terms = {f"{generator.column(k, own)} {generator.pick(COMPARISONS)}": k for k in kinds}
    results = ", ".join(generator.aggregate(kind, own) for kind in generator.kinds(1, 2))
    query = f"{generator.with_clause()}SELECT count(*), {results} FROM many WHERE "
    return [
        query + joiner.join(f"{term} {generator.constant(kind)}" for term, kind in terms.items())
        for _ in range(runs)
    ]


def random_query(seed, opacity=0):
    """`opacity` is the share of expressions that are passed through `OPAQUE`."""
    generator = Generator(seed, opacity)
    query = generator.query(generator.kinds(1, 3), [], generator.pick([1, 1, 2]))
    return f"{generator.with_clause()}SELECT * FROM ({query}) whole" if generator.ctes else query


def random_change(seed, opacity=0):
    """An UPDATE or DELETE of q. What it sets does not depend on which row it is joined with."""
    generator, own = Generator(seed, opacity), columns_of("target")
    source, others = generator.source([], 1) if generator.chance(0.5) else ("", [])
    where = generator.expression("bool", own + others, 2)
    if others:
        where += f" AND {generator.column('int', own)} = {generator.column('int', others)}"
    if generator.chance(0.4):
        change = f"DELETE FROM q target {source and 'USING'}"
    else:
        name, kind = generator.pick([("k", "int"), ("u", "num"), ("s", "text"), ("z", "stamp")])
        value = generator.expression(kind, own, 2)
        change = f"UPDATE q target SET {name} = {value} {source and 'FROM'}"
    return f"{generator.with_clause()}{change} {source} WHERE {where}"
