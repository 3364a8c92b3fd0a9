"""Makes the kinds of expression nodes that have the same fields in every version of Postgres."""

from pglake.translate.tree import oids
from pglake.translate.tree.nodes import Datum, Node
from pglake.translate.tree.queries import SCALAR, Maker, collation_of, type_of

C_COLLATION = 950
_IMPLICIT_CAST, _IS_NOT_NULL, _ADD_BIGINTS = 2, 1, 463
#: The translator takes only the name from an operator that compares, and Postgres never sees these.
_AN_EQUALITY, _ITS_FUNCTION = 96, 65


def bigint(make: Maker, number: int) -> Node:
    value = Datum(8, number.to_bytes(8, "little", signed=True))
    return make.null.replace(consttype=oids.INT8, constlen=8, constisnull=False, constvalue=value)


def plus(make: Maker, left: Node, right: Node) -> Node:
    """Of two bigints."""
    return make.call(_ADD_BIGINTS, oids.INT8, left, right)


def rows_needed(make: Maker, query: Node) -> Node:
    """Its LIMIT and its OFFSET together. The sum may overflow, so it is for an equivalent only."""
    zero = bigint(make, 0)
    return plus(make, query.limitCount, coalesce(query.limitOffset or zero, zero))


def as_text(expression: Node) -> Node:
    result = {"resulttype": oids.TEXT, "resultcollid": C_COLLATION}
    return Node("COERCEVIAIO", arg=expression, **result, coerceformat=_IMPLICIT_CAST, location=-1)


def in_byte_order(text: Node) -> Node:
    return Node("COLLATEEXPR", arg=text, collOid=C_COLLATION, location=-1)


def null_like(make: Maker, expression: Node) -> Node:
    return make.null.replace(
        consttype=type_of(expression),
        consttypmod=max(expression.get("vartypmod", -1), -1),
        constcollid=collation_of(expression),
    )


def without_typmod(expression: Node) -> Node:
    return Node(
        "RELABELTYPE",
        arg=expression,
        resulttype=type_of(expression),
        resulttypmod=-1,
        resultcollid=collation_of(expression),
        relabelformat=_IMPLICIT_CAST,
        location=-1,
    )


def is_not_null(expression: Node) -> Node:
    return Node("NULLTEST", arg=expression, nulltesttype=_IS_NOT_NULL, argisrow=False, location=-1)


def null_unless(make: Maker, condition: Node, result: Node) -> Node:
    return Node(
        "CASEEXPR",
        casetype=type_of(result),
        casecollid=collation_of(result),
        arg=None,
        args=[Node("CASEWHEN", expr=condition, result=result, location=-1)],
        defresult=null_like(make, result),
        location=-1,
    )


def coalesce(*choices: Node) -> Node:
    result = {"coalescetype": type_of(choices[0]), "coalescecollid": collation_of(choices[0])}
    return Node("COALESCEEXPR", **result, args=list(choices), location=-1)


def is_not_distinct(left: Node, right: Node) -> Node:
    """For an equivalent only."""
    differs = Node(
        "DISTINCTEXPR",
        opno=_AN_EQUALITY,
        opfuncid=_ITS_FUNCTION,
        opresulttype=oids.BOOL,
        opretset=False,
        opcollid=0,
        inputcollid=collation_of(left),
        args=[left, right],
        location=-1,
    )
    return Node("BOOLEXPR", boolop="not", args=[differs], location=-1)


def scalar_subquery(query: Node) -> Node:
    unused = {"subLinkId": 0, "testexpr": None, "operName": None}
    return Node("SUBLINK", subLinkType=SCALAR, **unused, subselect=query, location=-1)
