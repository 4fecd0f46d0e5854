"""Moving values between Mezzo and PyTorch, which is the oracle and always runs on the CPU."""

import os
from pathlib import Path

import pytest
import torch

import mezzo
from mezzo.utils import cpp_extension

ROOT = Path(__file__).parents[1]
DEVICES = ["cpu", "cuda"] if mezzo.cuda.is_available() else ["cpu"]

# Relative and absolute: a few roundings of each type.
TOLERANCES = {"float64": 1e-10, "float32": 2e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


def dtype_name(tensor):
    return str(tensor.dtype).rpartition(".")[2]


def to_mezzo(tensor, device="cpu"):
    values = tensor.detach()
    array = (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    return mezzo.tensor(array, dtype=getattr(mezzo, dtype_name(tensor)), device=device)


def to_torch(tensor):
    if isinstance(tensor, torch.Tensor):
        return tensor.detach()
    values = tensor.detach().cpu()
    array = (values.float() if values.dtype == mezzo.bfloat16 else values.clone()).numpy()
    return torch.from_numpy(array).to(getattr(torch, dtype_name(tensor)))


def assert_close(actual, expected, tolerance=None):
    """Compares shapes and values. The tolerance defaults to that of the actual dtype."""
    if tolerance is None:
        tolerance = TOLERANCES.get(dtype_name(actual), 0)
    actual, expected = to_torch(actual), to_torch(expected)
    if actual.is_floating_point() or expected.is_floating_point():
        actual, expected = actual.double(), expected.double()
    torch.testing.assert_close(
        actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True, check_dtype=False
    )


def copy_weights(model, reference):
    model.load_state_dict({name: to_mezzo(x) for name, x in reference.state_dict().items()})


def wait_for(device):
    """Raises any error that a kernel has recorded."""
    if device == "cuda":
        mezzo.cuda.synchronize()


def data_set(name):
    """Real data is not part of the project; MEZZO_DATA_DIR says where it is."""
    folder = Path(os.environ.get("MEZZO_DATA_DIR", ROOT / "data")) / name
    if not folder.is_dir():
        pytest.skip(f"the data set {name} is not in {folder.parent}; set MEZZO_DATA_DIR")
    return folder


def sdk_paths():
    """Where Mezzo's headers and its library are, for a test that compiles against them."""
    pytest.importorskip("pybind11")
    headers, libraries = cpp_extension.include_paths()[0], cpp_extension.library_paths()[0]
    if not Path(headers).exists():
        pytest.skip(f"{headers} is missing")
    return headers, libraries


def built_program(name):
    path = ROOT / os.environ.get("MEZZO_BUILD_DIR", "build") / "bin" / name
    if not path.exists():
        pytest.skip(f"{path} has not been built")
    return path
