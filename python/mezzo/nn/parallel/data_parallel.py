"""Replicas of a module in one process."""

import copy
import sys
import typing
from collections.abc import Sequence

from mezzo import _C
from mezzo._C import Tensor
from mezzo._structure import Rebuild, map_tensors, take_apart
from mezzo.nn.modules.module import Module
from mezzo.nn.parameter import Parameter

Device = _C.device | str | int

_CONTAINERS = (list, tuple, dict)
# Each replica has its own of these, and shares the module's dictionaries of hooks.
_OWN = {"_parameters", "_buffers", "_modules", "_cpp_module", "_cpp_blueprint"}
_HOOKS = {name for name in vars(Module()) if "hooks" in name}


def _structure_of(module: Module) -> list[typing.Any]:
    """All that cannot change without new replicas."""
    return [
        (
            part,
            type(part),
            list(part._modules.items()),
            [(name, x is None) for name, x in part._buffers.items()],
            {(name, id(x)): x for name, x in part._parameters.items()},
        )
        for part in module.modules()
    ]


def _is_shared(value: typing.Any) -> bool:
    """Whether replicas can use the module's own attribute, as it leads to no part of that."""
    if isinstance(value, _CONTAINERS):
        return all(map(_is_shared, value.values() if isinstance(value, dict) else value))
    return not isinstance(getattr(value, "__self__", value), Module | Parameter)


def _attributes_of(module: Module, known: dict[str, typing.Any]) -> dict[str, typing.Any]:
    """The shared ones that are not `known`."""
    return {
        name: value
        for name, value in vars(module).items()
        if known.get(name, known) is not value
        and name not in _OWN
        and (name in _HOOKS or _is_shared(value))
    }


def _replicate(module: Module) -> Module:
    """A copy whose tensors are new handles to the module's memory, until a call fills them."""
    # These lists keep the tensors' Python objects, and so their ids, alive.
    buffers, parameters = list(module.buffers()), list(module.parameters())
    memo: dict[int, typing.Any] = {id(x): x.detach() for x in buffers}
    memo |= {id(x): Parameter(x.detach(), x.requires_grad) for x in parameters}
    for part in module.modules():
        for value in _attributes_of(part, {}).values():
            memo.setdefault(id(value), value)
    return copy.deepcopy(module, memo)


class DataParallel(Module):
    """Divides each batch among lasting replicas of a module, each with its own thread and stream.

    `device_ids` defaults to all GPUs, or without any to the module's own device. It may list a
    device twice, or "cpu". The module must be on the first; only its changes to buffers last.
    """

    module: typing.Any
    _is_wrapper = True

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Device] | None = None,
        output_device: Device | None = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.module, self.dim = module, dim
        self.device_ids = list(range(_C.cuda_device_count()) if device_ids is None else device_ids)
        self.output_device = output_device
        if len(self.device_ids) == 1:
            module.to(self.device_ids[0])
        self._replicas: _Replicas | None = None

    def forward(self, *args: typing.Any, **kwargs: typing.Any) -> typing.Any:
        if len(self.device_ids) == 1:
            args, kwargs = map_tensors(lambda x: x.to(self.device_ids[0]), (args, kwargs))
        if len(self.device_ids) <= 1:
            return self.module(*args, **kwargs)
        if self._replicas is None or not self._replicas.follow(self.module):
            self._replicas = _C.unrecorded(lambda: _Replicas(self.module, self.device_ids))
        modules = self._replicas.modules
        inputs: list[Tensor] = []
        _, rebuild_inputs = take_apart((args, kwargs), inputs)
        rebuild_outputs: dict[int, Rebuild] = {}
        # A captured step that watches its code has to see the replicas' threads too.
        watcher = sys.getprofile() if _C.is_watched() else None

        def call(replica: int, pieces: list[Tensor]) -> list[Tensor]:
            own_args, own_kwargs = rebuild_inputs(iter(pieces))
            outputs: list[Tensor] = []
            sys.setprofile(watcher)
            try:
                result = modules[replica](*own_args, **own_kwargs)
            finally:
                sys.setprofile(None)
            _, rebuild_outputs[replica] = take_apart(result, outputs)
            return outputs

        target = self.device_ids[0] if self.output_device is None else self.output_device
        joined = self._replicas.runner.run(inputs, call, self.dim, target)
        return rebuild_outputs[0](iter(joined))

    def __getstate__(self) -> dict[str, typing.Any]:
        return super().__getstate__() | {"_replicas": None}


class _Replicas:
    def __init__(self, module: Module, devices: Sequence[Device]) -> None:
        self.modules = [module, *(_replicate(module) for _ in devices[1:])]
        self.runner = _C.Replicas([_C.nn.View(x) for x in self.modules], list(devices))
        self._structure = _structure_of(module)
        self._twins = list(zip(*(x.modules() for x in self.modules), strict=True))

    def follow(self, module: Module) -> bool:
        """Passes the module's plain attributes on. False if it needs new replicas."""
        if _structure_of(module) != self._structure:
            return False
        for part, *twins in self._twins:
            for twin in twins:
                for name, value in _attributes_of(part, vars(twin)).items():
                    if name in vars(twin).get("_cpp_options", ()):
                        setattr(twin, name, value)
                    else:
                        vars(twin)[name] = value
        return True
