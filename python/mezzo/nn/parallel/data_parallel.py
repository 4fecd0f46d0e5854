"""Replicas of a module in one process."""

import copy
import typing
from collections.abc import Sequence

from mezzo import _C
from mezzo._C import Tensor
from mezzo._C.nn import Module, Parameter, _Wrapper
from mezzo._structure import Rebuild, map_tensors, take_apart

Device = _C.device | str | int

_CONTAINERS = (list, tuple, dict)


def _structure_of(module: Module) -> list[typing.Any]:
    """All that cannot change without new replicas."""
    return [
        (
            part,
            part._options(),
            part._hooks,
            part._names("buffer"),
            {id(x): x for x in part.parameters(recurse=False)},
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
        if known.get(name, known) is not value and not module._kind_of(name) and _is_shared(value)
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


class DataParallel(_Wrapper):
    """Divides each batch among lasting replicas of a module, each with its own thread and stream.

    `device_ids` defaults to all GPUs, or without any to the module's own device. It may list a
    device twice, or "cpu". The module must be on the first; only its changes to buffers last.
    """

    module: typing.Any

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

        def call(replica: int, pieces: list[Tensor]) -> list[Tensor]:
            own_args, own_kwargs = rebuild_inputs(iter(pieces))
            outputs: list[Tensor] = []
            _, rebuild_outputs[replica] = take_apart(
                modules[replica](*own_args, **own_kwargs), outputs
            )
            return outputs

        target = self.device_ids[0] if self.output_device is None else self.output_device
        joined = self._replicas.runner.run(inputs, call, self.dim, target)
        return rebuild_outputs[0](iter(joined))

    def __getstate__(self) -> dict[str, typing.Any]:
        return super().__getstate__() | {"_replicas": None}


class _Replicas:
    def __init__(self, module: Module, devices: Sequence[Device]) -> None:
        self.modules = [module, *(_replicate(module) for _ in devices[1:])]
        self.runner = _C.Replicas(self.modules, list(devices))
        self._structure, self._epoch = _structure_of(module), _C.recording_epoch()
        self._twins = [
            (part, twins)
            for part, *twins in zip(*(x.modules() for x in self.modules), strict=True)
            if not type(part).__module__.startswith("mezzo._C")
        ]

    def follow(self, module: Module) -> bool:
        """Passes the module's plain attributes on. False if it needs new replicas."""
        if self._epoch != (epoch := _C.recording_epoch()):
            if _structure_of(module) != self._structure:
                return False
            self._epoch = epoch
        for part, twins in self._twins:
            for twin in twins:
                vars(twin).update(_attributes_of(part, vars(twin)))
        return True
