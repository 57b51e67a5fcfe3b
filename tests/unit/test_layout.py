"""The shape of the source, where import-linter's layers do not hold it."""

from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import mpiwhy

SOURCE = Path(mpiwhy.__file__).parent
MOST_MODULES = 20


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and those for type checking count too."""
    graph = grimp.build_graph("mpiwhy", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    imports["mpiwhy"].remove("mpiwhy.api")  # the public names, which are loaded on first use
    order = list(TopologicalSorter(imports).static_order())  # raises CycleError
    assert order.index("mpiwhy.rules.base") < order.index("mpiwhy.rules.registry")


def test_no_folder_is_crowded():
    modules = [path for path in SOURCE.rglob("*.py") if path.name != "__init__.py"]
    folder, count = Counter(path.parent for path in modules).most_common(1)[0]
    assert count <= MOST_MODULES, folder


def test_every_folder_of_modules_is_a_package():
    """The checks of imports would not see one that is not."""
    folders = {path.parent for path in SOURCE.rglob("*.py")}
    assert [folder for folder in folders if not (folder / "__init__.py").exists()] == []
