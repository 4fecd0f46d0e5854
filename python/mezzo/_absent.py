"""Names of PyTorch's that Mezzo lacks, so that asking for one says why it fails."""

from collections.abc import Callable
from typing import NoReturn

_FAMILIES = {
    "complex numbers": "angle cdouble cfloat complex complex32 complex64 complex128 imag polar "
    "view_as_complex view_as_real",
    "Fourier transforms": "fft istft stft",
    "matrix decompositions and solvers": "cholesky cholesky_inverse cholesky_solve cond det eig "
    "eigh eigvals eigvalsh inv inverse logdet lstsq lu lu_factor lu_solve matrix_exp matrix_rank "
    "pca_lowrank pinv pinverse qr slogdet solve solve_triangular svd svd_lowrank svdvals",
    "sparse tensors": "sparse sparse_coo sparse_coo_tensor sparse_csr_tensor",
    "TorchScript, torch.export or function transforms": "export func fx jit vmap",
    "quantized tensors": "ao qint8 quantization quint8",
}


def explain_absence(module: str) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`."""

    def refuse(name: str) -> NoReturn:
        lacking = [family for family, names in _FAMILIES.items() if name in names.split()]
        reason = f": Mezzo does not support {lacking[0]}" if lacking else ""
        raise AttributeError(f"module {module!r} has no attribute {name!r}{reason}")

    return refuse
