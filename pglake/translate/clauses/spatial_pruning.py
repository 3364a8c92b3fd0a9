"""What PostGIS's filters, which Postgres applies itself, say about the bounding boxes of files."""

import math
from contextlib import suppress

from pglake.predicates import ALWAYS, Overlaps, Predicate, all_of, any_of
from pglake.translate.tree import datums, oids
from pglake.translate.tree.catalog import Catalog
from pglake.translate.tree.environment import Environment, Unpushable
from pglake.translate.tree.nodes import Node, walk
from pglake.translate.tree.queries import EXTERNAL_PARAM, conjuncts, own_vars

#: None is true of two geometries whose boxes are apart, or further apart than a third argument.
_TESTS = {
    f"postgis.{name}"
    for name in (
        *("geometry_overlaps", "geometry_contains", "geometry_within", "st_dwithin"),
        *("st_contains", "st_containsproperly", "st_coveredby", "st_covers", "st_crosses"),
        *("st_equals", "st_intersects", "st_overlaps", "st_touches", "st_within"),
    )
}
#: PostGIS's operators compare boxes that are rounded outwards to floats.
_ROUNDING, _LEAST_FLOAT = 2**-21, 2**-125


def _constant(node: Node, environment: Environment) -> bytes | None:
    is_parameter = node.tag == "PARAM" and node.paramkind == EXTERNAL_PARAM
    const = environment.parameter(node) if is_parameter else node
    is_known = const is not None and const.tag == "CONST" and not const.constisnull
    return const.constvalue.data if const and is_known else None


def _overlaps(test: Node, environment: Environment) -> Predicate:
    catalog, (column, shape, *more) = Catalog(environment), test.args
    if column.tag != "VAR":
        column, shape = shape, column
    if column.tag != "VAR" or catalog.type(column.vartype).name != "geometry":
        return ALWAYS
    if shape.get("consttype", shape.get("paramtype")) != column.vartype:
        return ALWAYS
    data, *distances = (_constant(node, environment) for node in (shape, *more))
    if data is None or None in distances or not (box := datums.decode_bounding_box(data)):
        return ALWAYS
    distance = sum(abs(datums.decode(oids.FLOAT8, each)) for each in distances if each)
    room = distance + (max(map(abs, box)) + distance) * _ROUNDING + _LEAST_FLOAT
    wider = box[0] - room, box[1] - room, box[2] + room, box[3] + room
    return Overlaps(column.varattno, wider) if all(map(math.isfinite, wider)) else ALWAYS


def restriction(term: Node, environment: Environment) -> Predicate:
    """Of a filter on a lone table."""
    if term.tag == "BOOLEXPR" and term.boolop != "not":
        combine = all_of if term.boolop == "and" else any_of
        return combine(*(restriction(argument, environment) for argument in term.args))
    if Catalog(environment).extension_function(term) in _TESTS:
        with suppress(Unpushable):
            return _overlaps(term, environment)
    return ALWAYS


def boxed_tables(query: Node, catalog: Catalog) -> set[int]:
    """The range table indexes of the tables whose geometries a filter compares with a constant."""
    tests = (
        node
        for node in walk(conjuncts(query.jointree.quals), lambda node: node.tag == "BOOLEXPR")
        if catalog.extension_function(node) in _TESTS
    )
    read = ((test, own_vars(test)) for test in tests)
    return {vars_[0].varno for test, vars_ in read if len(vars_) == 1 and vars_[0] in test.args}
