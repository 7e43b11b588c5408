"""The names under which a pytree's arrays are stored.

A node of ours chooses its children's names in a method `_stored_as() -> dict`, so that its fields
can be renamed without changing a format. Elsewhere, as in a user's environment or optimiser, the
name is the key, field or position.
"""

from typing import Any

import jax


def leaf_names(tree: Any) -> list[str]:
    """A path such as `weights/actor/0/bias` for each of `jax.tree.leaves(tree)`."""
    structure: Any = jax.tree.structure(tree)
    numbered = _renamed(structure.unflatten(range(structure.num_leaves)))
    names = {
        number: jax.tree_util.keystr(path, simple=True, separator="/")
        for path, number in jax.tree.leaves_with_path(numbered)
    }
    assert len(set(names.values())) == structure.num_leaves, "_stored_as must name every field once"
    return [names[number] for number in range(structure.num_leaves)]


def _renamed(tree: Any) -> Any:
    def chooses(node: Any) -> bool:
        return hasattr(node, "_stored_as")

    return jax.tree.map(
        lambda node: _renamed(node._stored_as()) if chooses(node) else node, tree, is_leaf=chooses
    )
