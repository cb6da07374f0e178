"""The source tree keeps one home for each concept."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import pytest

import rolecast
from rolecast import compat

SOURCE = Path(rolecast.__file__).parent


@pytest.fixture(scope="module")
def modules():
    """Each module's syntax tree, by its dotted name."""
    return {
        ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
            path.read_bytes()
        )
        for path in SOURCE.rglob("*.py")
    }


def imported_by(tree, modules):
    """The modules that one imports anywhere, in a function or for type checking too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            named = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else node.module for name in named)


def test_core_holds_only_a_few_shared_values():
    assert len(list((SOURCE / "core").rglob("*.py"))) <= 22


def test_no_import_cycle_joins_any_modules(modules):
    imports = {name: set(imported_by(tree, modules)) & modules.keys() for name, tree in modules.items()}
    assert "rolecast.core.errors" in imports["rolecast.core.tools"]
    graphlib.TopologicalSorter(imports).prepare()  # raises, and names the cycle


def test_no_two_classes_share_a_name_but_for_private_ones_and_agentopts(modules):
    homes = defaultdict(list)
    for name, tree in modules.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_") and node.name not in compat.__all__:
                homes[node.name].append(name)
    assert homes["Engine"] == ["rolecast.engine.engine"]
    assert {name: found for name, found in homes.items() if len(found) > 1} == {}
