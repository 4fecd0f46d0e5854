import os

import pytest
import torch

import mezzo
from tests.support import DEVICES


def pytest_configure():
    os.environ["MEZZO_VERIFY_GRAPHS"] = "1"
    if os.environ.get("MEZZO_REQUIRE_GPU"):
        try:
            mezzo.cuda.synchronize()
        except RuntimeError as error:
            raise pytest.UsageError(f"MEZZO_REQUIRE_GPU is set, but {error}") from error
    if "PYTEST_XDIST_WORKER" in os.environ:
        torch.set_num_threads(1)
        mezzo.set_num_threads(2)


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture
def gpu():
    if not mezzo.cuda.is_available():
        pytest.skip("there is no GPU")
    return "cuda"


@pytest.fixture(autouse=True)
def repeatable():
    mezzo.manual_seed(0)
    torch.manual_seed(0)
    mezzo.backends.cudnn.allow_tf32 = False
    mezzo.backends.cuda.matmul.allow_tf32 = False
