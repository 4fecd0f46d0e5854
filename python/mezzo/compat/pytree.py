"""`torch.utils._pytree`: nested containers, as their leaves and their structure."""

import collections
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from mezzo.compat.surface import member_of, provide, refuse

_MODULE = "torch.utils._pytree"
_exported = member_of(_MODULE)
IsLeaf = Callable[[Any], bool] | None


class _Node(NamedTuple):
    """From a container to its children and a context, and back."""

    flatten_fn: Callable[..., Any]
    unflatten_fn: Callable[..., Any]


_nodes: dict[Any, _Node] = {}


@_exported
def register_pytree_node(cls: Any, flatten_fn: Any, unflatten_fn: Any, **for_export: Any) -> None:
    _nodes[cls] = _Node(flatten_fn, unflatten_fn)


def _register_builtin(kind: Any) -> None:
    if issubclass(kind, dict):
        register_pytree_node(
            kind,
            lambda x: (list(x.values()), list(x)),
            lambda values, keys: kind(zip(keys, values, strict=True)),
        )
    else:
        register_pytree_node(kind, lambda x: (list(x), None), lambda items, _: kind(items))


for _kind in (tuple, list, dict, collections.OrderedDict):
    _register_builtin(_kind)
register_pytree_node(
    collections.namedtuple, lambda x: (list(x), type(x)), lambda items, kind: kind(*items)
)
register_pytree_node(
    collections.defaultdict,
    lambda x: (list(x.values()), (x.default_factory, list(x))),
    lambda values, was: collections.defaultdict(was[0], zip(was[1], values, strict=True)),
)


@_exported
@dataclass
class TreeSpec:
    #: None for a leaf.
    type: Any
    context: Any
    children_specs: list["TreeSpec"]

    @property
    def num_leaves(self) -> int:
        return 1 if self.type is None else sum(x.num_leaves for x in self.children_specs)

    def _filled(self, leaves: Iterator[Any]) -> Any:
        if self.type is None:
            return next(leaves)
        return _nodes[self.type].unflatten_fn(
            [x._filled(leaves) for x in self.children_specs], self.context
        )


@_exported
def LeafSpec() -> TreeSpec:
    return TreeSpec(None, None, [])


@_exported
def _get_node_type(node: Any) -> Any:
    is_named = isinstance(node, tuple) and hasattr(node, "_fields")
    return collections.namedtuple if is_named else type(node)


@_exported
def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    leaves = []

    def visit(node: Any) -> TreeSpec:
        kind = _get_node_type(node)
        if kind not in _nodes or (is_leaf and is_leaf(node)):
            leaves.append(node)
            return LeafSpec()
        children, context = _nodes[kind].flatten_fn(node)
        return TreeSpec(kind, context, [visit(child) for child in children])

    return leaves, visit(tree)


@_exported
def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    if len(listed := list(leaves)) != treespec.num_leaves:
        raise ValueError(f"tree_unflatten: {len(listed)} leaves for {treespec.num_leaves} places")
    return treespec._filled(iter(listed))


@_exported
def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


@_exported
def tree_map(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    flat = [tree_flatten(x, is_leaf) for x in (tree, *rests)]
    if any(spec != flat[0][1] for _, spec in flat):
        raise ValueError("tree_map: the trees differ in structure")
    return tree_unflatten(map(func, *(leaves for leaves, _ in flat)), flat[0][1])


@_exported
def tree_map_only(kinds: Any, func: Callable[[Any], Any], tree: Any, is_leaf: IsLeaf = None) -> Any:
    return tree_map(lambda x: func(x) if isinstance(x, kinds) else x, tree, is_leaf=is_leaf)


provide(_MODULE, Context=Any, PyTree=Any, SUPPORTED_NODES=_nodes)
provide(_MODULE, _register_pytree_node=register_pytree_node)
provide(_MODULE, _dict_flatten=_nodes[dict].flatten_fn, _dict_unflatten=_nodes[dict].unflatten_fn)
refuse(_MODULE, "paths in trees", "_dict_flatten_with_keys")
