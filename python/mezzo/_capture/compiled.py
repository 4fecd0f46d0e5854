"""`compile`: capture of a model or a function, in a loop that stays as it is."""

from collections.abc import Callable
from typing import Any

from mezzo import _C
from mezzo._capture.step import Captured
from mezzo.nn import Module


class _Compiled(Captured[..., Any]):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Under `auto_capture` it fuses best with the work around it.
        call = self.__wrapped__ if _C.is_queueing() else super().__call__
        return call(*args, **kwargs)


class OptimizedModule(Module):
    """A compiled module. As in PyTorch, the original is `_orig_mod`, and lends its attributes."""

    _orig_mod: Module

    def __init__(self, module: Module) -> None:
        super().__init__()
        self._modules["_orig_mod"] = module
        vars(self).update(training=module.training, forward=_Compiled(module))

    @property
    def stats(self) -> _C.CaptureStats:
        """How the forward passes have run."""
        captured: _Compiled = vars(self)["forward"]
        return captured.stats

    def explain(self) -> None:
        """Prints the work of the forward and backward passes after fusion."""
        vars(self)["forward"].explain()

    def __getattr__(self, name: str) -> Any:
        original = super().__getattr__("_orig_mod")
        return original if name == "_orig_mod" else getattr(original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)


def compile(
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: Any = None,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    disable: bool = False,
) -> Any:
    """Fuses and replays the forward and backward passes of a module or a function.

    Results have their history, and equal the eager ones. Without a model it gives a decorator. The
    options that tune PyTorch's compiler cannot change a result, and are accepted without effect.
    """
    if model is None:
        return lambda decorated: compile(decorated, disable=disable)
    if disable:
        return model
    return OptimizedModule(model) if isinstance(model, Module) else _Compiled(model)
