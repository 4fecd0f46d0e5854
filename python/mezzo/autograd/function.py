"""Ops whose gradient is written by hand."""

import functools
from collections.abc import Callable
from typing import Any

from mezzo import _C
from mezzo._C import Tensor
from mezzo._grad_mode import no_grad
from mezzo.autograd._values import as_tuple, tensors_among, with_tensors


class FunctionCtx:
    """Carries what one call's `backward` needs. It takes any other attributes too."""

    needs_input_grad: tuple[bool, ...]

    def __init__(self, function: type["Function"]) -> None:
        self._function = function
        self._materialize = True
        self._drop_tensors()

    def _drop_tensors(self) -> None:
        """C++ keeps them, without the history that would lead back to this object."""
        self.saved_tensors: tuple[Any, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._constant: tuple[Tensor, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """The backward pass raises if one of them has been written in between."""
        self.saved_tensors = tensors

    def mark_dirty(self, *inputs: Tensor) -> None:
        """Declares inputs that `forward` writes in place. It must return them."""
        self._dirty = inputs

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        self._constant = outputs

    def set_materialize_grads(self, value: bool) -> None:
        """Whether an output that got no gradient is given zeros, as by default, or None."""
        self._materialize = value

    def _forward(self, args: tuple[Any, ...]) -> Any:
        function = self._function
        if function.setup_context is Function.setup_context:
            return function.forward(self, *args)
        result = function.forward(*args)
        function.setup_context(self, args, result)
        return result

    def _backward(self, grads: list[Any], saved: list[Any], needs: list[bool]) -> list[Any]:
        self.saved_tensors, self.needs_input_grad = tuple(saved), tuple(needs)
        try:
            results = list(as_tuple(self._function.backward(self, *grads)))
        finally:
            self._drop_tensors()
        # Spare Nones stand for optional arguments that were left out.
        while len(results) > len(needs) and results[-1] is None:
            results.pop()
        return results


class Function:
    """Subclass it with static `forward` and `backward` methods, and call `apply`."""

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Takes the context first, unless `setup_context` is defined. Runs with the tape off."""
        raise NotImplementedError("a Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """Fills the context, for a `forward` that does not take it."""
        raise NotImplementedError

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """Takes a gradient for each output, and returns one, or None, for each argument."""
        raise NotImplementedError(
            f"{ctx._function.__name__}: a gradient is needed, but this function has no backward"
        )

    @classmethod
    def apply(cls, *args: Any) -> Any:
        ctx = FunctionCtx(cls)
        result: Any = None

        def forward(needs: list[bool]) -> tuple[Any, ...]:
            nonlocal result
            ctx.needs_input_grad = tuple(needs)
            result = ctx._forward(args)
            marks = ctx.saved_tensors, ctx._dirty, ctx._constant, ctx._materialize
            ctx._drop_tensors()
            return tensors_among(result), *marks

        taped = _C.run_function(cls.__name__, ctx, forward, tensors_among(args))
        return with_tensors(result, taped)


class _Refusal(Function):
    """Passes on the first `count` of its tensors, and raises if they are differentiated."""

    @staticmethod
    def forward(ctx: Any, count: int, *tensors: Any) -> Any:
        return tensors[:count]

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise RuntimeError("a function that is marked once_differentiable was differentiated twice")


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Runs `backward` with the tape off, and makes it an error to differentiate its results."""

    @functools.wraps(backward)
    def untaped(ctx: Any, *grad_outputs: Any) -> Any:
        with no_grad():
            results = as_tuple(backward(ctx, *grad_outputs))
        if not _C.functions.is_grad_enabled():
            return results
        return _Refusal.apply(len(results), *results, *grad_outputs, *ctx.saved_tensors)

    return untaped
