"""Switches for TensorFloat-32 and for convolution kernels, under PyTorch's names."""

from types import SimpleNamespace

from mezzo import _C
from mezzo._libraries import loaded_versions


class _Tf32Switch:
    def __init__(self, of_cudnn: bool) -> None:
        self._of_cudnn = of_cudnn

    @property
    def allow_tf32(self) -> bool:
        return _C.get_tf32(self._of_cudnn)

    @allow_tf32.setter
    def allow_tf32(self, allow: bool) -> None:
        _C.set_tf32(self._of_cudnn, allow)


class _Cudnn(_Tf32Switch):
    # Kernels are chosen by timing, among cuDNN's and Mezzo's own, whatever these say.
    benchmark = enabled = True

    @staticmethod
    def is_available() -> bool:
        return _C.cuda_device_count() > 0

    def version(self) -> int | None:
        """As in 91900 for 9.19.0, or None without a GPU."""
        if not self.is_available():
            return None
        major, minor, patch = map(int, loaded_versions()["cuDNN"].split("."))
        return major * 10000 + minor * 100 + patch

    @property
    def deterministic(self) -> bool:
        """Whether to leave out the convolution kernels whose sums come in no fixed order."""
        return _C.get_deterministic()

    @deterministic.setter
    def deterministic(self, on: bool) -> None:
        _C.set_deterministic(on)


cuda = SimpleNamespace(matmul=_Tf32Switch(of_cudnn=False))
cudnn = _Cudnn(of_cudnn=True)
mps = SimpleNamespace(is_available=lambda: False)


def set_float32_matmul_precision(precision: str) -> None:
    """Both "high" and "medium" allow TensorFloat-32; "highest" does not."""
    if precision not in ("highest", "high", "medium"):
        raise ValueError(f"precision must be 'highest', 'high' or 'medium', but is {precision!r}")
    cuda.matmul.allow_tf32 = precision != "highest"


def get_float32_matmul_precision() -> str:
    return "high" if cuda.matmul.allow_tf32 else "highest"
