"""Properties of the source that the import contracts cannot state."""

import graphlib

import grimp

from brokerd.engine.operations import OPERATIONS
from brokerd_protocol import operations as ops


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph(
        "brokerd",
        "brokerd_client",
        "brokerd_protocol",
        exclude_type_checking_imports=True,
        cache_dir=None,
    )
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


def test_every_operation_has_a_row_and_a_definition_is_fatal():
    for reader in ops.READERS.values():
        assert OPERATIONS[reader.cls].is_fatal or not issubclass(reader.cls, ops.Definition)
