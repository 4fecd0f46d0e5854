"""PyTorch's assertions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mezzo
from mezzo import Tensor
from mezzo.compat.surface import member_of

Message = Callable[[], str] | str | None

# Relative and absolute.
_TOLERANCES = {
    mezzo.float16: (1e-3, 1e-5),
    mezzo.bfloat16: (1.6e-2, 1e-5),
    mezzo.float32: (1.3e-6, 1e-5),
    mezzo.float64: (1e-7, 1e-7),
}


@member_of("torch")
def _check_with(error_type: type[Exception], cond: Any, message: Message = None) -> None:
    if isinstance(cond, Tensor) and mezzo.onnx.is_in_onnx_export():
        return  # A graph has no way to fail.
    if not cond:
        raise error_type(message() if callable(message) else message or "a check has failed")


@member_of("torch")
def _check_tensor_all_with(error_type: type[Exception], cond: Tensor, message: Message) -> None:
    _check_with(error_type, cond.all(), message)


@member_of("torch")
def _check_tensor_all(cond: Tensor, message: Message = None) -> None:
    _check_with(RuntimeError, cond.all(), message)


@member_of("torch")
def _check(cond: Any, message: Message = None) -> None:
    _check_with(RuntimeError, cond, message)


@member_of("torch")
def _assert(condition: Any, message: str) -> None:
    _check_with(AssertionError, condition, message)


@member_of("torch")
def _assert_async(condition: Tensor, message: Message = None) -> None:
    _check_with(RuntimeError, condition, message)


@member_of("torch.testing")
def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    msg: str | None = None,
) -> None:
    def require(holds: bool, what: str, ours: Any, theirs: Any) -> None:
        if not holds:
            raise AssertionError(msg or f"the {what} differ: {ours} and {theirs}")

    def compare(a: Any, b: Any) -> None:
        if isinstance(a, Mapping):
            require(a.keys() == b.keys(), "keys", list(a), list(b))
            return compare([a[key] for key in a], [b[key] for key in a])
        if isinstance(a, Sequence):
            require(len(a) == len(b), "lengths", len(a), len(b))
            for pair in zip(a, b, strict=True):
                compare(*pair)
            return None
        a, b = (mezzo.as_tensor(x, mezzo.float64 if type(x) is float else None) for x in (a, b))
        require(a.shape == b.shape, "shapes", a.shape, b.shape)
        require(not check_dtype or a.dtype is b.dtype, "dtypes", a.dtype, b.dtype)
        require(not check_device or a.device == b.device, "devices", a.device, b.device)
        usual = max(_TOLERANCES.get(x.dtype, (0.0, 0.0)) for x in (a, b))
        bounds = usual[0] if rtol is None else rtol, usual[1] if atol is None else atol
        a, b = a.detach().cpu().double(), b.detach().cpu().double()
        return require(mezzo.allclose(a, b, *bounds, equal_nan), "values", a, b)

    compare(actual, expected)
