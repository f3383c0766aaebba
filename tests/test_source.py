import ast
from collections import Counter
from pathlib import Path

import ol_jax


def test_no_class_name_is_defined_twice():
    trees = (ast.parse(path.read_bytes()) for path in Path(ol_jax.__file__).parent.rglob("*.py"))
    names = Counter(node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
