"""A contract for import-linter, which has no notion of the standard library."""

import sys

from importlinter import Contract, ContractCheck, fields, output


class StandardLibraryOnly(Contract):
    """Nothing that the package imports, however indirectly, comes from another distribution."""

    package = fields.StringField()
    also_allowed = fields.ListField(subfield=fields.StringField())

    def check(self, graph, verbose):
        allowed = {*sys.stdlib_module_names, *self.also_allowed, self.package.split(".")[0]}
        imported = graph.find_upstream_modules(self.package, as_package=True)
        chains = [
            graph.find_shortest_chain(self.package, module, as_packages=True)
            for module in sorted(imported)
            if module.split(".")[0] not in allowed
        ]
        return ContractCheck(kept=not chains, metadata={"chains": chains})

    def render_broken_contract(self, check):
        for chain in check.metadata["chains"]:
            output.print_error(" -> ".join(chain))
