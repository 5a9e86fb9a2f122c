"""No modules import each other in a circle, counting imports inside functions and those only for types."""

from graphlib import TopologicalSorter

import grimp


def test_no_import_leads_back_to_where_it_began():
    graph = grimp.build_graph("unhang", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # A CycleError names the circle.
    assert order.index("unhang.core.lifecycle.call") < order.index("unhang.guard.driver") < order.index("unhang.guard")
