"""Arithmetic, logic, activations and conversions."""

import math
from typing import Any

import numpy as np

import mezzo
from mezzo import Tensor
from mezzo.onnx._forms.tools import composed, form, node, opset, value, varies
from mezzo.onnx._graph import Value
from mezzo.onnx._sizes import floor_divide, plain, remainder
from mezzo.onnx._trace import tracer, untraced


def wide_type(dtype: mezzo.dtype) -> np.dtype[Any]:
    """Runtimes have little arithmetic on bools and narrow integers."""
    own = tracer().numpy_type(dtype)
    return np.dtype(np.int32) if own.kind != "f" and own.itemsize < 4 else own


def _wide(y: Tensor, *operands: Any) -> list[Value]:
    return [value(x, wide_type(y.dtype)) for x in operands]


def _add_unary(name: str, op: str) -> None:
    @form(name)
    def unary(y: Tensor, input: Tensor, inplace: bool = False) -> Value:
        is_whole = op in ("Ceil", "Floor", "Round") and not y.is_floating_point()
        return value(input) if is_whole else node(op, *_wide(y, input))


_AS_NAMED = (
    "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp floor log neg reciprocal selu "
    "sigmoid sign sin sinh softsign sqrt tan tanh"
)
for _name in _AS_NAMED.split():
    _add_unary(_name, _name.title())
for _name, _op in {"__abs__": "Abs", "__neg__": "Neg"}.items():
    _add_unary(_name, _op)

_COMPOSED: dict[str, Any] = {
    "erfc": lambda x: 1 - x.erf(),
    "exp2": lambda x: 2.0**x,
    "expm1": lambda x: (x / 2).tanh() * (x.exp() + 1),  # Exact near zero, unlike exp(x) - 1.
    "frac": lambda x: x - x.trunc(),
    "hardswish": lambda x: x * mezzo.nn.functional.hardsigmoid(x),
    "isfinite": lambda x: ~(x.isinf() | x.isnan()),
    "log10": lambda x: x.log() / math.log(10),
    "log1p": lambda x: (x - x * x / 2).where(x.abs() < 1e-3, (1 + x).log()),
    "log2": lambda x: x.log() / math.log(2),
    "logsigmoid": lambda x: -mezzo.nn.functional.softplus(-x),
    "mish": lambda x: x * mezzo.nn.functional.softplus(x).tanh(),
    "relu6": lambda x: x.clamp(0, 6),
    "rsqrt": lambda x: x.sqrt().reciprocal(),
    "silu": lambda x: x * x.sigmoid(),
    "square": lambda x: x * x,
    "trunc": lambda x: x.sign() * x.abs().floor(),
}
for _name, _function in _COMPOSED.items():
    composed(_name)(lambda x, inplace=False, *, calculate=_function: calculate(x))


@form("round")
def _round(y: Tensor, input: Tensor, *, decimals: int = 0) -> Any:
    if decimals:
        return (input * 10.0**decimals).round() / 10.0**decimals
    return node("Round", input) if y.is_floating_point() else input


@composed("relu")
def _relu(input: Tensor, inplace: bool = False) -> Any:
    return node("Relu", input) if input.is_floating_point() else input.clamp_min(0)


@composed("isnan")
def _isnan(input: Tensor) -> Any:
    return node("IsNaN", input) if input.is_floating_point() else input != input


@composed("isinf")
def _isinf(input: Tensor) -> Any:
    return input.abs() == math.inf


def _add_binary(names: str, emit: Any) -> None:
    @form(names)
    def binary(y: Tensor, input: Any, other: Any = None, *, alpha: Any = 1, **named: Any) -> Any:
        (other,) = named.values() or [other]  # It may be called `min`, `max` or `exponent`.
        a, b = _wide(y, input, other)
        if varies(alpha) or alpha != 1:
            b = node("Mul", b, alpha)
        return node(emit, a, b) if isinstance(emit, str) else emit(a, b)


def _power(a: Value, b: Value) -> Value:
    is_square = b.array is not None and b.array.shape == () and b.array == 2
    return node("Mul", a, a) if is_square else node("Pow", a, b)


def _extreme(op: str, comparison: str) -> Any:
    def emit(a: Value, b: Value) -> Value:
        if a.dtype.kind == "f" or opset() >= 12:
            return node(op, a, b)
        return node("Where", node(comparison, a, b), a, b)

    return emit


for _name, _emit in {
    "add __add__": "Add",
    "sub __sub__": "Sub",
    "mul __mul__": "Mul",
    "__truediv__": "Div",
    "pow __pow__": _power,
    "maximum clamp_min": _extreme("Max", "Greater"),
    "minimum clamp_max": _extreme("Min", "Less"),
    "floor_divide __floordiv__": floor_divide,
    "remainder __mod__": remainder,
    "fmod": lambda a, b: node("Mod", a, b, fmod=1),
}.items():
    _add_binary(_name, _emit)


@form("div")
def _div(y: Tensor, input: Any, other: Any, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "trunc" and y.is_floating_point():
        return (input / other).trunc()
    a, b = _wide(y, input, other)
    return floor_divide(a, b) if rounding_mode == "floor" else node("Div", a, b)


def _add_comparison(name: str, op: str) -> None:
    @composed(f"{name} __{name}__")
    def compare(input: Any, other: Any) -> Value:
        dtype = wide_type(untraced(mezzo.result_type, plain(input), plain(other)))
        a, b = value(input, dtype), value(other, dtype)
        if op.endswith("OrEqual") and opset() < 12:
            return node("Or", node(op.removesuffix("OrEqual"), a, b), node("Equal", a, b))
        return node("Not", node(op, a, b)) if name == "ne" else node(op, a, b)


for _name, _op in {
    "eq": "Equal", "ne": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater",
    "ge": "GreaterOrEqual",
}.items():  # fmt: skip
    _add_comparison(_name, _op)


def _add_logic(name: str, operator: str) -> None:
    @composed(f"logical_{name}")
    def logical(input: Any, *others: Any, **named: Any) -> Value:
        return node(name.title(), *(value(x, bool) for x in (input, *others, *named.values())))

    @form(f"bitwise_{name} __{operator}__")
    def bitwise(y: Tensor, *operands: Any, **named: Any) -> Value:
        op = name.title() if y.dtype is mezzo.bool else f"Bitwise{name.title()}"
        return node(op, *(value(x, y) for x in (*operands, *named.values())))


for _name in ("and", "or", "xor", "not"):
    _add_logic(_name, "invert" if _name == "not" else _name)


@form("where")
def _where(y: Any, condition: Tensor, input: Any = None, other: Any = None) -> Any:
    if input is None:
        return mezzo.nonzero(condition, as_tuple=True)
    return node("Where", value(condition, bool), *_wide(y, input, other))


@form("Tensor.where")
def _where_self(y: Tensor, input: Tensor, condition: Tensor, other: Any) -> Any:
    return _where(y, condition, input, other)


@form("masked_fill")
def _masked_fill(y: Tensor, input: Tensor, mask: Tensor, value: Any) -> Any:
    return _where(y, mask, value, input)


@form("clamp")
def _clamp(y: Tensor, input: Tensor, min: Any = None, max: Any = None) -> Any:
    if y.is_floating_point() and not any(isinstance(x, Tensor) for x in (min, max)):
        return node("Clip", value(input, y), min, max)
    raised = input if min is None else input.clamp_min(min)
    return raised if max is None else raised.clamp_max(max)


@composed("hardtanh")
def _hardtanh(input: Tensor, min_val: float = -1, max_val: float = 1, inplace: bool = False) -> Any:
    return input.clamp(min_val, max_val)


@composed("hardsigmoid")
def _hardsigmoid(input: Tensor, inplace: bool = False) -> Value:
    return node("HardSigmoid", input, alpha=1 / 6, beta=0.5)


@composed("leaky_relu")
def _leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Value:
    return node("LeakyRelu", input, alpha=float(negative_slope))


@form("prelu")
def _prelu(y: Tensor, input: Tensor, weight: Tensor) -> Value:
    slopes = weight.reshape([-1] + [1] * (input.ndim - 2))
    return node("PRelu", value(input, y), value(slopes, y))


@composed("elu")
def _elu(input: Tensor, alpha: float = 1, inplace: bool = False) -> Value:
    return node("Elu", input, alpha=float(alpha))


@composed("celu")
def _celu(input: Tensor, alpha: float = 1, inplace: bool = False) -> Any:
    return input.where(input > 0, alpha * (input / alpha).expm1())


@composed("gelu")
def _gelu(input: Tensor, approximate: str = "none") -> Any:
    if opset() >= 20:
        return node("Gelu", input, approximate=approximate)
    if approximate == "none":
        return input * ((input / math.sqrt(2)).erf() + 1) * 0.5
    return input * ((math.sqrt(2 / math.pi) * (input + 0.044715 * input**3)).tanh() + 1) * 0.5


@form("softplus")
def _softplus(y: Tensor, input: Tensor, beta: float = 1, threshold: float = 20) -> Any:
    if (beta, threshold) == (1, 20):
        return node("Softplus", input)
    scaled = input * beta
    return _where(y, scaled > threshold, input, node("Div", node("Softplus", scaled), beta))


@composed("glu")
def _glu(input: Tensor, dim: int = -1) -> Any:
    values, gates = input.chunk(2, dim)
    return values * gates.sigmoid()


@composed("lerp")
def _lerp(input: Tensor, end: Tensor, weight: Any) -> Any:
    return input + weight * (end - input)


@composed("addcmul")
def _addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Any = 1) -> Any:
    return input.add(tensor1 * tensor2, alpha=value)


@composed("addcdiv")
def _addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Any = 1) -> Any:
    return input.add(tensor1 / tensor2, alpha=value)


@composed("atan2")
def _atan2(input: Tensor, other: Tensor) -> Any:
    angle = (input / other).atan().masked_fill((input == 0) & (other == 0), 0)
    return angle + (other < 0) * mezzo.where(input < 0, -math.pi, math.pi)


@composed("logaddexp")
def _logaddexp(input: Tensor, other: Tensor) -> Any:
    return mezzo.stack(mezzo.broadcast_tensors(input, other)).logsumexp(0)


@composed("xlogy")
def _xlogy(input: Tensor, other: Tensor) -> Any:
    return (input * other.log()).masked_fill((input == 0) & ~other.isnan(), 0)


@composed("logit")
def _logit(input: Tensor, eps: float | None = None) -> Any:
    p = input if eps is None else input.clamp(eps, 1 - eps)
    return (p / (1 - p)).log()


@composed("nan_to_num")
def _nan_to_num(input: Tensor, nan: float = 0, posinf: Any = None, neginf: Any = None) -> Any:
    if not input.is_floating_point():
        return input
    most = mezzo.finfo(input.dtype).max
    x = input.masked_fill(input.isnan(), nan)
    x = x.masked_fill(input == math.inf, most if posinf is None else posinf)
    return x.masked_fill(input == -math.inf, -most if neginf is None else neginf)


@composed("isclose")
def _isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    is_near = ((input - other).abs() <= atol + rtol * other.abs()) & other.isfinite()
    return is_near | (input == other) | (input.isnan() & other.isnan() & equal_nan)


@composed(
    "bfloat16 bool byte char clone contiguous cpu cuda data detach double float half int long "
    "pin_memory short to type_as"
)
def _same(input: Tensor, *args: Any, **options: Any) -> Value:
    return value(input)
