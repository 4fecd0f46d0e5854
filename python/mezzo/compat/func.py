"""`torch.func`, on the tape. `vmap` and the Jacobians are loops, which capture then fuses."""

import functools
from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import Any

import mezzo
from mezzo import _C, Tensor, autograd, cuda, nn
from mezzo.compat.pytree import tree_flatten, tree_leaves, tree_map, tree_map_only, tree_unflatten
from mezzo.compat.surface import answer, member_of, provide, refuse

Function = Callable[..., Any]
Positions = int | tuple[int, ...]
_Dual = namedtuple("_Dual", "primal tangent")
_exported = member_of("torch.func")


def _reaches_other_leaves(outputs: Sequence[Tensor], variables: Sequence[Tensor]) -> bool:
    """Whether the outputs depend on something else that needs a gradient, such as a weight."""
    seen = {x.grad_fn for x in variables}
    waiting = [y.grad_fn for y in outputs if y.requires_grad]
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            if node is None or not (before := [x for x, _ in node.next_functions if x is not None]):
                return True
            waiting += before
    return False


class _Taped:
    """One call of a function. Its results keep a history only if the caller's own tape needs it."""

    def __init__(self, func: Function, primals: Sequence[Any], has_aux: bool) -> None:
        was_taping = mezzo.is_grad_enabled()
        given, self.inputs_spec = tree_flatten(tuple(primals))
        if not all(isinstance(x, Tensor) and x.is_floating_point() for x in given):
            raise RuntimeError("only floating-point tensors can be differentiated")
        with mezzo.enable_grad():
            roots = [x if x.requires_grad else x.detach().requires_grad_() for x in given]
            self.variables = [x.view_as(x) for x in roots]
            result = func(*tree_unflatten(self.variables, self.inputs_spec))
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise RuntimeError("with has_aux, the function must return a pair")
        self.outputs, self.outputs_spec = tree_flatten(result[0] if has_aux else result)
        made = [x for x in tree_leaves(result) if isinstance(x, Tensor)]
        self.is_nested = was_taping and (
            any(x.requires_grad for x in given) or _reaches_other_leaves(made, self.variables)
        )
        released = result if self.is_nested else tree_map_only(Tensor, Tensor.detach, result)
        self.aux: list[Any]
        self.value, *self.aux = released if has_aux else (released,)

    def pull_back(self, seeds: Sequence[Tensor]) -> Sequence[Tensor]:
        return _pull_back(self.outputs, self.variables, seeds, self.keeps_history(seeds))

    def keeps_history(self, vectors: Sequence[Tensor]) -> bool:
        return mezzo.is_grad_enabled() and (self.is_nested or any(x.requires_grad for x in vectors))


def _pull_back(outputs: Any, inputs: Any, seeds: Any, create_graph: bool) -> Sequence[Tensor]:
    return autograd.functional._pull_back(outputs, inputs, seeds, create_graph, strict=False)


def _taped_in(argnums: Positions, func: Function, args: Any, kwargs: Any, has_aux: bool) -> _Taped:
    positions = (argnums,) if isinstance(argnums, int) else argnums

    def of_chosen(*chosen: Any) -> Any:
        mixed = list(args)
        for position, value in zip(positions, chosen, strict=True):
            mixed[position] = value
        return func(*mixed, **kwargs)

    return _Taped(of_chosen, [args[position] for position in positions], has_aux)


def _like_inputs(call: _Taped, argnums: Positions, parts: Sequence[Tensor]) -> Any:
    trees = tree_unflatten(parts, call.inputs_spec)
    return trees[0] if isinstance(argnums, int) else trees


@_exported
def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    call = _Taped(func, primals, has_aux)

    def pull_back(cotangents: Any, retain_graph: bool = True, create_graph: Any = None) -> Any:
        with mezzo.set_grad_enabled(mezzo.is_grad_enabled() and create_graph is not False):
            return tree_unflatten(call.pull_back(tree_leaves(cotangents)), call.inputs_spec)

    return call.value, pull_back, *call.aux


@_exported
def jvp(func: Function, primals: Any, tangents: Any, *, has_aux: bool = False) -> tuple[Any, ...]:
    call, vectors = _Taped(func, primals, has_aux), tree_leaves(tangents)
    keeps_history = call.keeps_history(vectors)
    with mezzo.enable_grad():
        products = autograd.functional._push_forward(
            call.outputs, call.variables, tuple(vectors), keeps_history, strict=False
        )
    return call.value, tree_unflatten(products, call.outputs_spec), *call.aux


@_exported
def grad_and_value(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    @functools.wraps(func)
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        call = _taped_in(argnums, func, args, kwargs, has_aux)
        if not isinstance(call.value, Tensor) or call.value.ndim != 0:
            raise RuntimeError("grad: the function must return a scalar tensor")
        grads = _like_inputs(call, argnums, call.pull_back([mezzo.ones_like(call.value)]))
        return grads, (call.value, *call.aux) if has_aux else call.value

    return differentiated


@_exported
def grad(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    @functools.wraps(func)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        grads, result = grad_and_value(func, argnums, has_aux)(*args, **kwargs)
        return (grads, result[1]) if has_aux else grads

    return differentiated


@_exported
def jacrev(
    func: Function, argnums: Positions = 0, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    @functools.wraps(func)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        call = _taped_in(argnums, func, args, kwargs, has_aux)

        def blocks_of(y: Tensor) -> Any:
            seeds = mezzo.eye(y.numel(), dtype=y.dtype, device=y.device).view(-1, *y.shape)
            rows = [_pull_back([y], call.variables, [seed], call.is_nested) for seed in seeds]
            blocks = [mezzo.stack(x).view(y.shape + x[0].shape) for x in zip(*rows, strict=True)]
            return _like_inputs(call, argnums, blocks)

        jacobians = tree_unflatten(map(blocks_of, call.outputs), call.outputs_spec)
        return (jacobians, *call.aux) if has_aux else jacobians

    return differentiated


@_exported
def hessian(func: Function, argnums: Positions = 0) -> Function:
    return jacrev(jacrev(func, argnums), argnums)


def _for_each_leaf(dims: Any, tree: Any) -> list[int | None]:
    """`dims` has the tree's structure, but one entry may stand for a whole branch."""
    if dims is None or isinstance(dims, int):
        return [dims] * len(tree_leaves(tree))
    if len(dims) != len(tree):
        raise ValueError(f"vmap: the dimensions {dims} do not fit {len(tree)} values")
    keys = tree if isinstance(tree, dict) else range(len(tree))
    return [dim for key in keys for dim in _for_each_leaf(dims[key], tree[key])]


@member_of("torch", "torch.func")
def vmap(
    func: Function,
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Function:
    @functools.wraps(func)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        (leaves, spec), dims = tree_flatten(args), _for_each_leaf(in_dims, args)
        rows = {i: leaves[i].unbind(dim) for i, dim in enumerate(dims) if dim is not None}
        if len(sizes := set(map(len, rows.values()))) != 1 or 0 in sizes:
            raise ValueError(f"vmap: the mapped dimensions need one size above 0, not {sizes}")
        devices = ("cpu", *range(cuda.device_count())) if randomness == "same" else ()
        states = [(x, x.get_state()) for x in map(_C.default_generator, devices)]
        results = []
        for row in range(*sizes):
            for generator, state in states:
                generator.set_state(state)
            own = (rows[i][row] if i in rows else x for i, x in enumerate(leaves))
            results.append(func(*tree_unflatten(own, spec), **kwargs))
        is_wrapped = isinstance(results[0], Tensor) and isinstance(out_dims, tuple)
        targets = iter(out_dims if is_wrapped else _for_each_leaf(out_dims, results[0]))
        return tree_map(
            lambda *parts: parts[0] if (dim := next(targets)) is None else mezzo.stack(parts, dim),
            *results,
        )

    return mapped


@_exported
def stack_module_state(models: Sequence[nn.Module]) -> tuple[dict[str, Tensor], ...]:
    def stacked(*parts: Tensor) -> Tensor:
        return mezzo.stack([x.detach() for x in parts]).requires_grad_(parts[0].requires_grad)

    listings = nn.Module.named_parameters, nn.Module.named_buffers
    return tuple(tree_map(stacked, *(dict(listed(x)) for x in models)) for listed in listings)


provide("torch.func", jacfwd=jacrev)
provide("torch._C", _are_functorch_transforms_active=answer(False))
provide("torch._C._functorch", is_functorch_wrapped_tensor=answer(False))
provide("torch.autograd.forward_ad", unpack_dual=lambda tensor: _Dual(tensor, None))
refuse("torch.autograd.forward_ad", "dual tensors; use torch.func.jvp", "dual_level make_dual")
refuse("torch.func", "this function transform", "functionalize linearize")
