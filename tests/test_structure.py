"""What `lint-imports` cannot hold of the layout."""

import graphlib
from collections import Counter

import grimp
from support.commands import ROOT

PACKAGES = "refflow", "conformance"


def test_no_folder_has_more_than_twenty_modules():
    files = (file for top in (*PACKAGES, "tests") for file in (ROOT / top).rglob("*.py"))
    counts = Counter(file.parent.relative_to(ROOT) for file in files)
    assert {folder: count for folder, count in counts.items() if count > 20} == {}


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count too."""
    graph = grimp.build_graph(*PACKAGES, exclude_type_checking_imports=True, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)
