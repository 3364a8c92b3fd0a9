"""A translation that serves any values of the parameters in its filters.

The terms that have them are translated for each run, by the rules that a whole query is. So a value
still decides its term's SQL, whether that can fail, and which files it rules out.
"""

from collections.abc import Callable
from dataclasses import replace

from pglake.predicates import all_of
from pglake.translate.clauses.pruning import Found, comparing, restrictions
from pglake.translate.expressions.expression import expression
from pglake.translate.expressions.late_terms import LATE, LateTerms, met, with_late_terms
from pglake.translate.expressions.quantifiers import condition
from pglake.translate.expressions.scope import Scope
from pglake.translate.functions.rules import is_comparison
from pglake.translate.tree.environment import (
    Environment,
    Filter,
    Scan,
    Translation,
    Unpushable,
    faults_as_unpushable,
    filled,
)
from pglake.translate.tree.nodes import Node, walk
from pglake.translate.values import constants
from pglake.translate.values.comparisons import LONGEST_LIST, compare
from pglake.translate.values.context import Context


class _LateContext(Context):
    def name(self, prefix: str) -> str:
        """None that the template has."""
        return super().name(f"{prefix}_late")


def early_parameters(query: Node) -> list[int]:
    """The numbers of those whose values a template of the query depends on."""
    with faults_as_unpushable():
        nodes = walk(with_late_terms(query), lambda node: node.tag != LATE)
        return sorted({node.paramid for node in nodes if node.tag == "PARAM"})


class _Term:
    """Translated anew for each run."""

    def __init__(self, scope: Scope, node: Node, nullable: list[dict[int, bool]]) -> None:
        """`nullable` has what `pruning.restrict` was told each time that it met the term."""
        self.scope, self._node, self._nullable = scope, node, nullable

    def translated(self, context: Context) -> tuple[str, list[Found]]:
        scope = replace(self.scope, context=context, lists={})
        sql = condition(scope, self._node)
        if any(len(items or ()) > LONGEST_LIST for items in scope.lists.values()):
            raise Unpushable("long list, whose join loses the order of the rows")
        return sql, [restrictions(scope, self._node, each) for each in self._nullable]


class _Comparison(_Term):
    """Of a column with a parameter, as most terms are. Only the parameter is looked at again."""

    def __init__(self, scope: Scope, node: Node, nullable: list[dict[int, bool]]) -> None:
        super().__init__(scope, node, nullable)
        column, self._parameter = node.args
        self._operator = scope.context.catalog.operator(node.opno).name
        self._column = expression(scope, column)
        self._pruners = [comparing(scope, column, self._operator, each) for each in nullable]

    @staticmethod
    def fits(scope: Scope, node: Node) -> bool:
        if node.tag != "OPEXPR" or not is_comparison(scope.context.catalog.operator(node.opno)):
            return False
        column, parameter = node.args
        column = column.arg if column.tag == "RELABELTYPE" else column
        return (column.tag, parameter.tag) == ("VAR", "PARAM")

    def translated(self, context: Context) -> tuple[str, list[Found]]:
        if (const := context.environment.parameter(self._parameter)) is None:
            return super().translated(context)
        constant = constants.of_node(const, context.catalog)
        sql = compare(context, self._operator, self._column, constant, self._node.inputcollid)
        return sql, [pruner(constant) for pruner in self._pruners]


def _term(scope: Scope, node: Node, terms: LateTerms) -> _Term:
    nullable = [each for _, other, each in terms.restrictions if other is node]
    return (_Comparison if _Comparison.fits(scope, node) else _Term)(scope, node, nullable)


class Template:
    def __init__(self, query: Node, translate: Callable[[Node], Translation]) -> None:
        token = met.set(terms := LateTerms())
        try:
            with faults_as_unpushable():
                self.translation = translate(with_late_terms(query))
                self._terms = {hole: _term(*found, terms) for hole, found in terms.by_hole.items()}
        finally:
            met.reset(token)
        # It outlives its request, whose rows and socket it must not keep.
        for context in {term.scope.context for term in self._terms.values()}:
            del context.environment, context.catalog

    def narrowed(self, environment: Environment) -> tuple[Translation, dict[str, str]]:
        """With these values' predicates but still with its holes, and what is to fill those."""
        context, template = _LateContext(environment), self.translation
        fillings, predicates = {}, [[scan.predicate] for scan in template.scans]
        with faults_as_unpushable():
            for hole, term in self._terms.items():
                fillings[hole], found = term.translated(context)
                for narrowed in found:
                    for source, predicate in narrowed.items():
                        predicates[term.scope.scans.index(source)].append(predicate)
        scans = [
            Scan(entry, attnums, all_of(*each), filter)
            for (entry, attnums, _, filter), each in zip(template.scans, predicates, strict=True)
        ]
        fallible = template.fallible or context.fallible
        return Translation(template.sql, scans, fallible, template.derived), fillings

    def completed(self, environment: Environment) -> Translation:
        """`Unpushable` says only that the query has to be translated as a whole."""
        translation, fillings = self.narrowed(environment)
        scans = [
            scan._replace(filter=Filter(scan.filter.alias, filled(scan.filter.sql, fillings)))
            if scan.filter
            else scan
            for scan in translation.scans
        ]
        return translation._replace(sql=filled(translation.sql, fillings), scans=scans)
