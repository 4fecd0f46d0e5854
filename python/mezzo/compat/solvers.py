"""Small linear algebra, as transforms, initialisers and flows use it. NumPy does it on the host."""

from collections import namedtuple
from collections.abc import Callable
from typing import Any

import numpy as np

import mezzo
from mezzo import _C, Tensor, autograd
from mezzo._support import method_of
from mezzo.compat.surface import member_of, provide

_LeastSquares = namedtuple("_LeastSquares", "solution")
_Inverse = namedtuple("_Inverse", "inverse info")
_Factor = namedtuple("_Factor", "L info")
_Solution = namedtuple("_Solution", "result info")
_OldSvd = namedtuple("_OldSvd", "U S V")


@member_of("torch.linalg")
class LinAlgError(RuntimeError):
    pass


def _on_host(name: str, function: Callable[..., Any], gradient: Any = None) -> Callable[..., Any]:
    """`gradient` takes the matrix, the last result and its gradient."""

    def calculate(*args: Any, **options: Any) -> Any:
        model = args[0]
        if not model.is_floating_point():
            raise RuntimeError(f"linalg.{name}: expected floats, but got {model.dtype}")
        try:
            arrays = (_C.values_of(x.double()) if isinstance(x, Tensor) else x for x in args)
            result = function(*arrays, **options)
        except np.linalg.LinAlgError as error:
            raise LinAlgError(f"linalg.{name}: {error}") from None

        def converted(x: Any) -> Tensor:
            dtype = model.dtype if x.dtype.kind == "f" else None
            return mezzo.tensor(x, dtype=dtype, device=model.device)

        is_several = isinstance(result, tuple)
        return type(result)(*map(converted, result)) if is_several else converted(result)

    class Taped(autograd.Function):
        @staticmethod
        def forward(ctx: Any, matrix: Tensor) -> Any:
            result = calculate(matrix)
            ctx.save_for_backward(matrix, result[-1] if isinstance(result, tuple) else result)
            return result

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Any:
            return gradient(*ctx.saved_tensors, grads[-1])

    def solve(*args: Any, **options: Any) -> Any:
        if not mezzo.is_grad_enabled() or not any(getattr(x, "requires_grad", 0) for x in args):
            return calculate(*args, **options)
        if gradient is None or options:
            raise NotImplementedError(f"linalg.{name}: Mezzo has no gradient for it")
        return Taped.apply(*args)

    solve.__name__ = name
    return solve


def _log_determinant_gradient(matrix: Tensor, result: Tensor, grad: Tensor) -> Any:
    return grad[..., None, None] * inv(matrix).mT


def _cholesky_gradient(matrix: Tensor, factor: Tensor, grad: Tensor) -> Any:
    lower, inverse = (factor.mT @ grad).tril(), inv(factor)
    return inverse.mT @ (lower + lower.tril(-1).mT) @ inverse / 2


inv = _on_host("inv", np.linalg.inv, lambda _, y, grad: -y.mT @ grad @ y.mT)
cholesky = _on_host("cholesky", np.linalg.cholesky, _cholesky_gradient)
_slogdet = _on_host("slogdet", np.linalg.slogdet, _log_determinant_gradient)
_det = _on_host("det", np.linalg.det, lambda x, y, g: _log_determinant_gradient(x, y, g * y))
_WITHOUT_GRADIENT = "eigh eigvalsh matrix_rank pinv qr svd"
_others = {name: _on_host(name, getattr(np.linalg, name)) for name in _WITHOUT_GRADIENT.split()}
eigvalsh = _others["eigvalsh"]


def _applied(inverse: Tensor, b: Tensor) -> Tensor:
    are_vectors = b.ndim == 1 or b.shape == inverse.shape[:-1]
    found = inverse @ (b[..., None] if are_vectors else b).double()
    return (found[..., 0] if are_vectors else found).to(b.dtype)


def solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    a = a.triu(int(unitriangular)) if upper else a.tril(-int(unitriangular))
    if unitriangular:
        a = a + mezzo.eye(a.size(-1), dtype=a.dtype, device=a.device)
    inverse = inv(a.double())
    solution: Tensor = (inverse @ b.double() if left else b.double() @ inverse).to(a.dtype)
    return solution


def _checked(solve: Callable[..., Tensor], matrices: Tensor, check_errors: bool) -> tuple[Any, Any]:
    """Gives NaN, and an `info` of 1, for each matrix at which `solve` would raise."""

    def fails(x: Tensor) -> bool:
        try:
            solve(x.detach())
        except LinAlgError:
            return True
        return False

    size, place = matrices.size(-1), matrices.device
    info = mezzo.zeros(matrices.shape[:-2], dtype=mezzo.int32, device=place)
    try:
        return solve(matrices), info
    except LinAlgError:
        if check_errors:
            raise
    info = info.new_tensor([fails(x) for x in matrices.reshape(-1, size, size)]).view(info.shape)
    has_failed = info.bool()[..., None, None]
    mended = mezzo.where(has_failed, mezzo.eye(size, dtype=matrices.dtype, device=place), matrices)
    return solve(mended).masked_fill(has_failed, float("nan")), info


@member_of("torch.linalg")
def inv_ex(A: Tensor, *, check_errors: bool = False) -> Any:
    return _Inverse(*_checked(inv, A, check_errors))


@member_of("torch.linalg")
def cholesky_ex(A: Tensor, *, check_errors: bool = False) -> Any:
    return _Factor(*_checked(cholesky, A, check_errors))


@member_of("torch.linalg")
def solve_ex(A: Tensor, B: Tensor, *, check_errors: bool = False) -> Any:
    inverse, info = _checked(inv, A.double(), check_errors)
    return _Solution(_applied(inverse, B), info)


@member_of("torch", "torch.linalg")
@method_of(Tensor)
def matrix_power(input: Tensor, n: int) -> Any:
    if n < 0:
        return matrix_power(inv(input), -n)
    if n == 0:
        return mezzo.eye(input.size(-1)).to(input).expand_as(input).clone()
    if n == 1:
        return input.clone()
    half = matrix_power(input, n // 2)
    return half @ half @ input if n % 2 else half @ half


@member_of("torch")
@method_of(Tensor)
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    lower = input2.mT if upper else input2
    return solve_triangular(lower.mT, solve_triangular(lower, input, upper=False), upper=True)


def _logdet(input: Tensor) -> Any:
    sign, logarithm = _slogdet(input)
    return logarithm.masked_fill(sign < 0, float("nan"))


def _old_svd(input: Tensor, some: bool = True) -> Any:
    u, s, vh = _others["svd"](input, full_matrices=not some)
    return _OldSvd(u, s, vh.mT)


@member_of("torch")
def svd_lowrank(A: Tensor, q: int = 6, niter: int = 2, M: Tensor | None = None) -> Any:
    """It is exact, and so needs no iterations."""
    u, s, v = _old_svd(A if M is None else A - M)
    return u[..., :q], s[..., :q], v[..., :q]


@member_of("torch")
def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> Any:
    return svd_lowrank(A, q or 6, niter, A.mean(-2, True) if center else None)


_least_squares = _on_host("lstsq", lambda a, b: np.linalg.pinv(a) @ b)
provide("torch.linalg", **_others, inv=inv, cholesky=cholesky, det=_det, slogdet=_slogdet)
provide(
    "torch.linalg",
    solve=lambda A, B: _applied(inv(A.double()), B),
    solve_triangular=solve_triangular,
    svdvals=lambda a: _others["svd"](a, compute_uv=False),
    lstsq=lambda a, b, *, driver=None: _LeastSquares(_least_squares(a, b)),
)
_TOP_LEVEL = {"det": _det, "inverse": inv, "logdet": _logdet, "slogdet": _slogdet, "svd": _old_svd}
for _name, _function in (_TOP_LEVEL | {"pinverse": _others["pinv"]}).items():
    provide("torch", **{_name: _function})
    setattr(Tensor, _name, _function)
