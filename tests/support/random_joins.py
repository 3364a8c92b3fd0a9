"""Random joins and subqueries of p and q in which no plain equality finds the rows."""

from support.random_queries import COMPARISONS, Generator, columns_of

_JOINS = ["JOIN", "LEFT JOIN", "RIGHT JOIN"]
#: Pairs of kinds that can be compared, beside two of one kind.
_MIXED = [("int", "num"), ("num", "int"), ("date", "stamp"), ("stamp", "date"), ("char", "text")]
_OUTER, _INNER = columns_of("p"), columns_of("q")


class _Joins(Generator):
    def expression(self, kind, scope, depth):
        """One that cannot fail: which pairs of rows a condition meets is up to the plan."""
        sql = super().expression(kind, scope, depth)
        return self.column(kind, scope) if "width_bucket" in sql else sql

    def value(self, kind, scope):
        is_plain = self.chance(0.75) or kind == "bool"
        return self.column(kind, scope) if is_plain else self.expression(kind, scope, 1)

    def pair(self):
        """A kind, a value of q that has it, and one of p to compare it with."""
        own, outer = self.pick(_MIXED) if self.chance(0.2) else self.kinds(1, 1) * 2
        return own, self.value(own, _INNER), self.value(outer, _OUTER)

    def compared(self, own, operator, outer):
        mirrored = operator.translate(str.maketrans("<>", "><")) if operator != "<>" else operator
        return self.pick([f"{own} {operator} {outer}", f"{outer} {mirrored} {own}"])

    def equality(self):
        _, own, outer = self.pair()
        return self.compared(own, "=", outer)

    def alternatives(self):
        if self.chance(0.5):
            return f"({' OR '.join(self.equality() for _ in range(self.pick([2, 2, 3])))})"
        (kind,), (sought, listing) = self.kinds(1, 1), self.random.sample([_OUTER, _INNER], 2)
        items = ", ".join(self.value(kind, listing) for _ in range(self.pick([1, 3, 4])))
        array = f"CASE WHEN {self.column('int', listing)} IS NOT NULL THEN ARRAY[{items}] END"
        return f"{self.value(kind, sought)} = ANY ({self.pick([array, f'ARRAY[{items}]'])})"

    def filters(self):
        scopes = [scope for scope in (_OUTER, _INNER, _OUTER + _INNER) if self.chance(0.15)]
        return [self.expression("bool", scope, 1) for scope in scopes]

    def join(self):
        condition = " AND ".join([self.alternatives(), *self.filters()])
        first, second = self.random.sample(["p", "q"], 2)
        shown = "SELECT p.i, p.s, q.k, q.d FROM"
        return self.pick(
            [
                *(f"{shown} {first} {join} {second} ON {condition}" for join in _JOINS),
                f"{shown} (p LEFT JOIN r USING (b)) {self.pick(_JOINS)} q ON {condition}",
                f"{shown} {first}, r, {second} WHERE {condition} AND r.i = p.i",
                f"SELECT p.i, (SELECT count(*) FROM q WHERE {condition}) FROM p",
                f"SELECT p.i, p.s FROM p WHERE NOT EXISTS (SELECT FROM q WHERE {condition})",
                f"{shown} p LEFT JOIN LATERAL (SELECT * FROM q WHERE {condition}) q ON true",
            ]
        )

    def nearest(self):
        """Mostly one that needs only the nearest row, and else one that looks much like it."""
        (kind, own, outer), operator = self.pair(), self.pick(COMPARISONS[2:])
        terms = [self.compared(own, operator, outer), *self.filters()]
        terms += [self.equality()] * self.chance(0.4)
        if self.chance(0.2):
            terms.append(self.compared(own, self.pick(COMPARISONS), self.value(kind, _OUTER)))
        self.random.shuffle(terms)
        source = self.pick(["q", "q", "(SELECT * FROM q WHERE j IS NOT NULL) q"])
        rows = f"FROM {source} WHERE {' AND '.join(terms)}"
        is_last = ("<" in operator) == self.chance(0.85)
        order, shown = f"ORDER BY {own}{' DESC' * is_last}", self.canonical(kind, own)
        extreme = self.canonical(kind, f"{'max' if is_last else 'min'}({own})")
        first = f"SELECT {shown}, q.k {rows} {order}, q.k DESC LIMIT {self.pick([1, 1, 1, 2])}"
        return self.pick(
            [
                f"SELECT p.i, (SELECT {shown} {rows} {order} LIMIT 1) FROM p",
                f"SELECT p.i, (SELECT {'count(*)' if kind == 'bool' else extreme} {rows}) FROM p",
                f"SELECT p.i, p.s FROM p WHERE {self.pick(['', 'NOT'])} EXISTS (SELECT {rows})",
                f"SELECT p.i, found.* FROM p LEFT JOIN LATERAL ({first}) found ON true",
            ]
        )


def random_join(seed):
    generator = _Joins(seed, 0)
    query = generator.join() if generator.chance(0.5) else generator.nearest()
    return generator.with_clause() + query
