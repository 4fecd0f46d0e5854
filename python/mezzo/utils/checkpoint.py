"""Trading time for memory: activations are computed again in the backward pass."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from mezzo import _C
from mezzo._C import Tensor
from mezzo._structure import take_apart

Result = TypeVar("Result")


def checkpoint(
    function: Callable[..., Result],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Result:
    """Calls `function`, keeping nothing that it saves for the backward pass, which calls it again.

    The second call sees the same random numbers and autocast. Gradients reach every tensor that the
    function uses, whatever `use_reentrant` says. The other options are hints.
    """
    inputs: list[Tensor] = []
    take_apart((args, kwargs), inputs)
    rebuild: Any = None

    def forward(_inputs: list[Tensor]) -> list[Tensor]:
        nonlocal rebuild
        outputs: list[Tensor] = []
        _, rebuild = take_apart(function(*args, **kwargs), outputs)
        return outputs

    outputs = _C.checkpoint(forward, inputs)
    result: Result = rebuild(iter(outputs))
    return result


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
) -> Any:
    """Calls `functions` in turn, in `segments` groups, and checkpoints all but the last."""
    layers = list(functions)
    if not 1 <= segments <= len(layers):
        raise ValueError(f"checkpoint_sequential: {len(layers)} layers make no {segments} segments")

    def run(x: Any, start: int, end: int) -> Any:
        for layer in layers[start:end]:
            x = layer(x)
        return x

    size = len(layers) // segments
    last = size * (segments - 1)
    for start in range(0, last, size):
        input = checkpoint(run, input, start, start + size)
    return run(input, last, len(layers))
