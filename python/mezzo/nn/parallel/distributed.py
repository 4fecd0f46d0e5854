"""One copy of a module in each process."""

import typing
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mezzo import _C, _followers, amp
from mezzo._structure import map_tensors
from mezzo.distributed._collectives import broadcast_object
from mezzo.distributed._group import resolved
from mezzo.nn.modules.module import Module
from mezzo.optim.optimizer import parameters_of

Device = _C.device | str | int


def _declared_rules(module: Module) -> dict[str, _C.BufferRule]:
    return {
        f"{path}.{name}".lstrip("."): _C.BufferRule.__members__[rule]
        for path, owner in module.named_modules()
        for name, rule in vars(owner).get("_across_ranks", {}).items()
        if getattr(owner, name, None) is not None
    }


class DistributedDataParallel(Module):
    """Averages gradients across the ranks while the backward pass runs.

    All ranks so take the same steps, and a scaler skips the same ones. `communication_dtype` may be
    bfloat16, to halve the traffic. With `device_ids`, inputs are moved to that device.

    `find_unused_parameters`, `gradient_as_bucket_view` and `static_graph` ask for what is always
    so: any parameter may go unused on any rank, and each `.grad` is a view of a bucket.
    """

    module: typing.Any
    _is_wrapper = True

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Device] | None = None,
        output_device: Device | None = None,
        *,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: _C.ProcessGroup | None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        communication_dtype: _C.dtype | None = None,
    ) -> None:
        super().__init__()
        self.module = module
        self.device_ids = None if device_ids is None else list(device_ids)
        named = [*(self.device_ids or ()), *([] if output_device is None else [output_device])]
        for device in named:
            if any(x.device != _C.device(device) for x in module.parameters()):
                raise ValueError(
                    f"DistributedDataParallel: device_ids and output_device can name only the "
                    f"one device that the module is on, but name {_C.device(device)}"
                )
        self._settings = (
            25.0 if bucket_cap_mb is None else bucket_cap_mb,
            communication_dtype,
            broadcast_buffers,
        )
        self._connect(resolved(process_group), init_sync)

    def _connect(self, group: _C.ProcessGroup, init_sync: bool) -> None:
        megabytes, dtype, broadcast_buffers = self._settings
        rules = _declared_rules(self.module)
        self.process_group = group
        self._synchronizer = _C.Synchronizer(
            _C.nn.View(self.module), group, megabytes, dtype, rules, broadcast_buffers, init_sync
        )
        self._connected = weakref.ref(self.module)

    def forward(self, *args: typing.Any, **kwargs: typing.Any) -> typing.Any:
        if self._connected() is not self.module:
            self._connect(self.process_group, init_sync=True)
        if ids := self.device_ids:
            args, kwargs = map_tensors(lambda x: x.to(ids[0]), (args, kwargs))
        return self._synchronizer.run(lambda: self.module(*args, **kwargs))

    def register_comm_hook(self, state: object, hook: _C.dtype) -> None:
        """PyTorch's way to set `communication_dtype`. `hook` is one of the `default_hooks`."""
        if not isinstance(hook, _C.dtype) or state not in (None, self.process_group):
            raise NotImplementedError(
                "register_comm_hook: only bf16_compress_hook and fp16_compress_hook are supported"
            )
        self._settings = self._settings[0], hook, self._settings[2]
        self._connect(self.process_group, init_sync=False)

    def bucket_sizes(self) -> list[int]:
        """In bytes, in the order in which the buckets are sent."""
        return self._synchronizer.bucket_bytes()

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Backward passes inside only accumulate. Where the forward pass ran does not matter."""
        outer = self._synchronizer.set_syncing(False)
        try:
            yield
        finally:
            self._synchronizer.set_syncing(outer)

    @contextmanager
    def join(self, *, enable: bool = True) -> Iterator[None]:
        """Goes around a loop in which ranks may have unequal numbers of batches.

        A rank that has run out adds zeros to the others' collectives. At the end every rank takes
        the module, its optimizers and schedulers, and the scalers, from the one that ran longest.
        """
        yield
        if enable and (longest := self._synchronizer.join()) is not None:
            self._adopt_followers(longest)

    def _follower_states(self) -> dict[_followers.Name, typing.Any]:
        own = {id(parameter) for parameter in self.parameters()}

        def follows(kind: str, follower: typing.Any) -> bool:
            optimizer = follower.optimizer if kind == "scheduler" else follower
            return kind == "scaler" or any(id(x) in own for x in parameters_of(optimizer))

        found = {name: x for name, x in _followers.living.items() if follows(name[0], x)}
        states = {name: follower.state_dict() for name, follower in found.items()}
        if any(hasattr(follower, "_mixed_precision") for follower in found.values()):
            states["amp", 0] = amp.state_dict()
        moved: dict[_followers.Name, typing.Any] = map_tensors(lambda x: x.cpu(), states)
        return moved

    def _adopt_followers(self, source: int) -> None:
        is_source = self.process_group.rank() == source
        states = broadcast_object(is_source and self._follower_states(), source, self.process_group)
        for name, state in () if is_source else states.items():
            if follower := amp if name[0] == "amp" else _followers.living.get(name):
                follower.load_state_dict(state)

    def __getstate__(self) -> dict[str, typing.Any]:
        state = super().__getstate__()
        tied = "process_group", "_synchronizer", "_connected"
        return {name: value for name, value in state.items() if name not in tied}

    def __setstate__(self, state: dict[str, typing.Any]) -> None:
        super().__setstate__(state)
        self._connect(resolved(None), init_sync=False)
