"""Kernels from source text."""

import pytest

import mezzo
from mezzo.kernels import Kernel, written

SIGNATURE = "void product(const T* a, const T* b, const float* shift, T* y, int n, float scale)"
ELEMENT = "y[i] = scale * a[i] * b[i] + (shift ? *shift : 0.f);"
PRODUCT = Kernel(
    "product",
    cuda=f"""template <class T> __global__ {SIGNATURE} {{
      const int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < n) {ELEMENT}
    }}""",
    cpu=f"template <class T> {SIGNATURE} {{ for (int i = 0; i < n; ++i) {ELEMENT} }}",
)


def product(a, b, scale=1.0):
    y = mezzo.empty_like(a)
    PRODUCT(a, b, None, written(y), y.numel(), scale)
    return y


class Square(mezzo.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return product(x, x)

    @staticmethod
    def backward(ctx, grad):
        return product(*ctx.saved_tensors, grad, 2.0)


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mezzo.kernels.cache_folder", tmp_path_factory.getbasetemp)
        yield


@pytest.mark.parametrize("dtype", [mezzo.float32, mezzo.bfloat16, mezzo.float16])
def test_a_kernel_trains_in_a_captured_step_under_autocast(device, dtype):
    layer = mezzo.nn.Conv2d(8, 8, 1).to(device)

    def gradient(square, x):
        with mezzo.autocast(device, dtype, enabled=dtype != mezzo.float32):
            loss = (square(layer(x)) * x).sum()
        return mezzo.autograd.grad(loss, layer.weight)[0]

    step = mezzo.capture(lambda x: gradient(Square.apply, x))
    for _ in range(5):
        x = mezzo.randn(2, 8, 5, 7, device=device)
        expected = gradient(lambda y: y * y, x)
        assert (step(x) - expected).norm() <= 4 * mezzo.finfo(dtype).eps * expected.norm()
    assert step.stats.replayed >= 2


def test_a_kernel_runs_on_the_current_stream(gpu):
    x, side = mezzo.ones(2048, 2048, device=gpu), mezzo.cuda.Stream()
    product(x, x)
    mezzo.cuda.synchronize()
    with mezzo.cuda.stream(side):
        for _ in range(20):
            x = x @ x / 2048
        x *= 3
        result = product(x, x)
    side.synchronize()
    assert (result == 9).all()


def test_mistakes_are_named(device):
    x = mezzo.ones(3, device=device)
    with pytest.raises(RuntimeError, match="product"):
        PRODUCT(x, x.double(), None, written(x), 3, 1.0)
    with pytest.raises(ValueError, match="no argument is marked as written"):
        PRODUCT(x, x, None, x, 3, 1.0)
    with pytest.raises(TypeError, match="got a str"):
        PRODUCT(x, x, None, written(x), "3", 1.0)
    with pytest.raises(RuntimeError, match="product has no gradient"):
        product(x.requires_grad_(), x).sum().backward()
