"""Helpers that build a module without values, call it on other weights, or flatten those."""

from collections.abc import Mapping, Sequence
from typing import Any

import mezzo
from mezzo import Tensor, nn
from mezzo.compat.surface import member_of, provide_from


@member_of("torch.nn.utils", "torch.nn.utils.init")
def skip_init(module_cls: Any, *args: Any, device: Any = "cpu", **kwargs: Any) -> Any:
    return module_cls(*args, device="meta", **kwargs).to_empty(device=device)


@member_of("torch.func", "torch.nn.utils.stateless")
def functional_call(
    module: nn.Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = (),
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    parts: Any = parameter_and_buffer_dicts
    parts = [parts] if isinstance(parts, Mapping) else parts
    given = {name: x for part in parts for name, x in part.items()}
    slots = {
        f"{path}.{name}".lstrip("."): (store, name, x)
        for path, owner in module.named_modules(remove_duplicate=False)
        for store in (owner._parameters, owner._buffers)
        for name, x in store.items()
        if x is not None
    }
    if tie_weights:
        by_tensor = {slots[name][2]: x for name, x in given.items() if name in slots}
        given = {name: by_tensor[x] for name, (_, _, x) in slots.items() if x in by_tensor} | given
    if strict and (odd := sorted(given.keys() ^ slots.keys())):
        raise RuntimeError(f"functional_call: these keys are missing or unexpected: {odd}")
    replaced = {path: slot for path, slot in slots.items() if path in given}
    try:
        for path, (store, name, _) in replaced.items():
            store[name] = given[path]
        return module(*args if isinstance(args, tuple) else (args,), **kwargs or {})
    finally:
        for store, name, original in replaced.values():
            store[name] = original


@member_of("torch._utils")
def _flatten_dense_tensors(tensors: Sequence[Tensor]) -> Tensor:
    return mezzo.cat([x.reshape(-1) for x in tensors])


@member_of("torch._utils")
def _unflatten_dense_tensors(flat: Tensor, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    parts = flat.split([x.numel() for x in tensors])
    return tuple(part.view(x.shape) for part, x in zip(parts, tensors, strict=True))


provide_from(
    "torch.nn.utils.convert_parameters", nn.utils, "parameters_to_vector vector_to_parameters"
)
