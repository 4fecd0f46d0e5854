import functools
import json
import threading

import pytest

import mezzo
from mezzo import nn
from mezzo.nn import functional as F
from mezzo.profiler import ProfilerActivity, profile, record_function, schedule


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(16, 32), nn.ReLU())
        self.head = nn.Linear(32, 4)

    def forward(self, x):
        return self.head(self.body(x))


def training_step(device):
    model, x = Block().to(device), mezzo.randn(8, 16, device=device)
    optimizer = mezzo.optim.SGD(model.parameters(), lr=0.1)

    def step():
        optimizer.zero_grad()
        with record_function("model"):
            loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def rows_of(work, **grouping):
    with profile(record_shapes=True) as prof:
        work()
    return {(row.key, row.module): row for row in prof.key_averages(**grouping)}


@pytest.mark.parametrize("captured", [False, True], ids=["eager", "captured"])
def test_each_op_has_its_module_pass_and_shapes(device, captured):
    step = mezzo.capture(training_step(device)) if captured else training_step(device)
    for _ in range(4):
        step()
    rows = rows_of(lambda: (step(), step()), group_by_input_shape=True, group_by_module=True)
    assert (("replay", "") in rows) == captured
    for key, phase in (("linear", "forward"), ("linear_backward", "backward")):
        assert (rows[key, "body.0"].phase, rows[key, "body.0"].count) == (phase, 2)
        assert rows[key, "head"].input_shapes == [[8, 32], [4, 32], [4]]
    assert rows["linear", "head"].flops == 2 * (2 * 8 * 32 * 4)
    assert rows["linear_backward", "head"].flops == 2 * rows["linear", "head"].flops
    assert rows["Optimizer.step", ""].phase == "update"
    assert rows["model", ""].cpu_time_total > rows["linear", "head"].cpu_time_total > 0


def test_a_graphs_kernels_go_to_the_primitives_that_launch_them(gpu):
    def kernels_of(wrap):
        train = training_step(gpu)

        @wrap
        def step():
            train()  # A result would be copied out of the graph.

        for _ in range(4):
            step()
        with profile() as prof:
            step()
        primitives = [event for event in prof.events() if event.activity == "primitive"]
        return sorted((p.name, p.tensors, [k.name for k in p.kernels]) for p in primitives)

    passes = set(mezzo._C.capture_passes()) - {"branches"}
    assert kernels_of(lambda f: mezzo.capture(f, disable=passes)) == kernels_of(lambda f: f)


def test_profiling_a_replay_changes_no_result(device):
    def losses(profiled_steps):
        mezzo.manual_seed(0)
        step = mezzo.capture(training_step(device))
        found = [step().item() for _ in range(6 - profiled_steps)]
        with profile():
            found += [step().item() for _ in range(profiled_steps)]
        return found, step.stats.replayed

    assert losses(0) == losses(2) == losses(6)


def randn(*shape):
    return mezzo.randn(shape)


# Each is a function, its inputs, and the FLOPs and bytes that were worked out by hand.
COUNTS = {
    "matmul": (mezzo.matmul, [randn(8, 16), randn(16, 4)], 1024, 4 * (128 + 64 + 32)),
    "bmm": (mezzo.bmm, [randn(3, 8, 16), randn(3, 16, 4)], 3072, 3 * 4 * (128 + 64 + 32)),
    "half": (mezzo.matmul, [randn(8, 8).bfloat16(), randn(8, 8).bfloat16()], 1024, 2 * 3 * 64),
    "broadcast": (mezzo.add, [randn(10, 100), randn(100)], 0, 4 * (1000 + 100 + 1000)),
    "read twice": (lambda x: x * x, [randn(1000)], 0, 4 * (1000 + 1000)),
    "in place": (lambda x: x.add_(1), [randn(1000)], 0, 4 * (1000 + 1000)),
    "strided": (lambda x: x[::2].exp(), [randn(1000)], 0, 4 * (500 + 500)),
    "expanded": (lambda x: x.expand(10, 100).exp(), [randn(100)], 0, 4 * (100 + 1000)),
    "sum": (lambda x: x.sum(1), [randn(10, 100)], 0, 4 * (1000 + 10)),
    "softmax": (lambda x: x.softmax(1), [randn(10, 100)], 0, 4 * (1000 + 1000 + 2 * 10)),
    "embedding": (F.embedding, [mezzo.arange(5), randn(1000, 8)], 0, 8 * 5 + 4 * (40 + 40)),
}


@pytest.mark.parametrize("name", COUNTS)
def test_flops_and_bytes(name, device):
    function, inputs, flops, size = COUNTS[name]
    inputs = [x.to(device) for x in inputs]
    rows = rows_of(lambda: function(*inputs)).values()
    assert (sum(row.flops for row in rows), sum(row.bytes for row in rows)) == (flops, size)


def flops_by_phase(model, *inputs):
    def work():
        result = model(*inputs)
        (result[0] if isinstance(result, tuple) else result).sum().backward()

    rows = rows_of(work).values()
    return [sum(row.flops for row in rows if row.phase == p) for p in ("forward", "backward")]


def test_flops_of_a_convolution(device):
    layer = nn.Conv3d(8, 16, 3, stride=2, groups=2).to(device)
    x = mezzo.randn(2, 8, 9, 9, 9, device=device, requires_grad=True)
    flops = 2 * (2 * 16 * 4**3) * (4 * 3**3)
    assert flops_by_phase(layer, x) == [flops, 2 * flops]


@pytest.mark.parametrize("dtype", [mezzo.float32, mezzo.bfloat16])
@pytest.mark.parametrize(("layer", "gates"), [(nn.LSTM, 4), (nn.GRU, 3)])
def test_flops_of_recurrent_layers(layer, gates, dtype, device):
    x = mezzo.randn(5, 2, 8).to(device, dtype).requires_grad_()
    flops = 2 * (5 * 2) * (gates * 16) * ((8 + 16) + (16 + 16))
    assert flops_by_phase(layer(8, 16, 2).to(device, dtype), x) == [flops, 2 * flops]


@pytest.mark.parametrize("dtype", [mezzo.float32, mezzo.bfloat16])
def test_flops_of_attention(dtype, device):
    inputs = [mezzo.randn(2, 3, 16, 64).to(device, dtype).requires_grad_() for _ in "qkv"]
    flops = 2 * 2 * (2 * 3) * (16 * 16 * 64)
    assert flops_by_phase(F.scaled_dot_product_attention, *inputs) == [flops, 2 * flops]


@pytest.mark.parametrize(("keys", "pairs"), [(16, 16 * 17 // 2), (8, 8 * 9 // 2 + 8 * 8)])
def test_causal_attention_counts_only_the_keys_that_it_sees(keys, pairs, device):
    inputs = [mezzo.randn(2, 3, n, 64).to(device).half().requires_grad_() for n in (16, keys, keys)]
    flops = 2 * 2 * (2 * 3) * (pairs * 64)
    attend = functools.partial(F.scaled_dot_product_attention, is_causal=True)
    assert flops_by_phase(attend, *inputs) == [flops, 2 * flops]


def test_no_row_passes_a_limit(device):
    """Short packed sequences count as the longest, so this work beats the limit of arithmetic."""
    x = mezzo.randn(64, 2, 64).to(device).half()
    starts = mezzo.arange(65, dtype=mezzo.int32).to(device)
    longest = {"cpu": 2**16, "cuda": 128}[device]
    for row in rows_of(lambda: F.packed_attention(x, x, x, starts, longest)).values():
        assert max(row.arithmetic_floor, row.memory_floor) <= row.busy_time * (1 + 1e-9)


def test_dtypes_layouts_and_memory():
    x = randn(6, 4).half()
    (row,) = rows_of(lambda: x.t().exp()).values()
    assert row.tensors == "float16 [4, 6] permuted -> float16 [4, 6] permuted"
    assert row.new_bytes == 48
    assert rows_of(x.exp_)["exp", ""].new_bytes == 0


def test_an_op_claims_only_its_own_primitives():
    weight = randn(4, 4).requires_grad_()
    rows = rows_of(lambda: mezzo.zeros(4, 4).view(4, 4) @ weight)
    assert [key for key, _ in rows] == ["fill", "matmul"]


def test_ranges_nest_decorate_and_follow_threads():
    @record_function("inner")
    def work():
        mezzo.ones(3).exp()

    with profile() as prof, record_function("outer"):
        work()
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    events = prof.events()
    outer, first, second = (event for event in events if event.activity == "range")
    assert events[first.parent] == outer and second.parent is None
    assert first.thread == outer.thread != second.thread
    rows = {row.key: row for row in prof.key_averages()}
    assert rows["exp"].count == 2
    inside = rows["outer"].cpu_time_total - rows["outer"].self_cpu_time_total
    assert inside == pytest.approx(first.cpu_time_total)


def test_ranges_may_end_out_of_order_or_outlive_the_profile():
    a, b, c = map(record_function, "abc")
    with profile() as prof:
        a.__enter__(), b.__enter__(), a.__exit__(), b.__exit__()
        c.__enter__()
    c.__exit__()
    assert [(event.name, event.parent) for event in prof.events()] == [
        ("a", None),
        ("b", 0),
        ("c", None),
    ]


def test_a_schedule_chooses_steps():
    counts = []
    with profile(
        schedule=schedule(skip_first=1, wait=1, warmup=1, active=2, repeat=2),
        on_trace_ready=lambda p: counts.append(sum(row.flops for row in p.key_averages()) // 2),
    ) as prof:
        for step in range(12):
            mezzo.ones(1, step + 1) @ mezzo.ones(step + 1, 1)
            prof.step()
    assert counts == [4 + 5, 8 + 9]


def test_a_handler_writes_each_cycle(tmp_path):
    handler = mezzo.profiler.tensorboard_trace_handler(tmp_path / "log")
    with profile(schedule=schedule(wait=1, warmup=0, active=1), on_trace_ready=handler) as prof:
        for _ in range(4):
            prof.step()
    assert len(list(tmp_path.glob("log/*.pt.trace.json"))) == 2


@pytest.mark.parametrize(("steps", "kept"), [(2, 2), (4, 1), (9, 2)])
@pytest.mark.parametrize("captured", [False, True])
def test_first_steps_are_skipped_if_more_follow(steps, kept, captured):
    step = mezzo.capture(training_step("cpu")) if captured else training_step("cpu")
    with profile(skip_steps=3, max_steps=2) as prof:
        for _ in range(steps):
            step()
    assert {row.key: row.count for row in prof.key_averages()}["Optimizer.step"] == kept


def test_the_table():
    with profile(profile_memory=True) as prof, record_function("größe\n\x1b[2J" + "é" * 80):
        randn(300, 300) @ randn(300, 300)
        for _ in range(3):
            randn(2).exp()
    table = prof.key_averages().table
    title, _, first, *rest = table(sort_by="flops").splitlines()
    assert first.startswith("matmul") and "352 KiB" in first and "FLOP/s" in title
    assert any(line.startswith("größe  [2Jéé") and "é...  " in line for line in rest)
    assert len(table(sort_by="cuda_time_total", row_limit=1).splitlines()) == 4
    with pytest.raises(ValueError, match=r"cannot sort by 'speed'; choose from .* cpu_time_total"):
        table(sort_by="speed")


def test_the_chrome_trace(device, tmp_path):
    name, step = 'a "name",\\ \n\0 ☃', training_step(device)
    with profile(record_shapes=True) as prof, record_function(name):
        step()
    prof.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert events[0]["name"] == name
    linear = next(event for event in events if event["name"] == "linear_backward")
    assert linear["args"]["module"] == "head" and linear["args"]["Input Dims"][0] == [8, 32]
    assert any(event.get("cat") == "kernel" for event in events) == (device == "cuda")
    with pytest.raises(RuntimeError, match=r"cannot write .*missing.*No such file"):
        prof.export_chrome_trace(tmp_path / "missing" / "trace.json")


def test_misuse_is_refused_and_harms_nothing():
    with profile() as prof:
        with pytest.raises(RuntimeError, match="another profile"), profile():
            pass
        with pytest.raises(RuntimeError, match="after the `with` block"):
            prof.key_averages()
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            randn(2, 3) @ randn(2, 3)
        randn(2).exp()
    assert "exp" in prof.key_averages().table()
    with pytest.raises(NotImplementedError, match="with_stack"):
        profile(with_stack=True)
    with pytest.raises(ValueError, match="ProfilerActivity"):
        profile(activities=["cpu"])
    with profile() as empty:
        pass
    assert (empty.events(), empty.advice(), str(empty.key_averages())) == ([], [], "No op ran.\n")


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.LSTM(64, 64, 2), (20, 32, 64)),
        (lambda: nn.GRU(512, 512), (20, 32, 512)),
        (lambda: nn.Conv3d(8, 8, 3), (1, 8, 48, 48, 48)),
        (lambda: nn.TransformerEncoderLayer(128, 2, batch_first=True), (8, 128, 128)),
    ],
)
def test_own_kernels_are_known_to_use_tensor_cores(gpu, layer, shape):
    model, x = layer().to(gpu), mezzo.randn(shape, device=gpu, requires_grad=True)
    with mezzo.autocast(gpu, mezzo.bfloat16):
        rows = rows_of(lambda: model(x)[0].sum().backward()).values()
    assert [row.kernels for row in rows if row.flops and not row.uses_tensor_cores] == []


def test_kernels_and_tensor_cores(gpu):
    def gemm(dtype, **options):
        x = mezzo.randn(2048, 2048, device=gpu, dtype=dtype)
        x @ x
        with profile(**options) as prof:
            x @ x
        return prof.key_averages()[0]

    half, single = gemm(mezzo.bfloat16), gemm(mezzo.float32)
    assert (half.uses_tensor_cores, single.uses_tensor_cores) == (True, False)
    assert half.kernels[0][0] != single.kernels[0][0]
    for row in (half, single):
        assert 0 < row.arithmetic_floor < row.self_device_time_total
    assert gemm(mezzo.float32, activities=[ProfilerActivity.CPU]).kernels == []


@pytest.mark.parametrize("captured", [False, True], ids=["eager", "captured"])
@pytest.mark.timed
def test_ops_add_up_to_the_kernel_time_that_pytorchs_profiler_sees(gpu, captured):
    torch = pytest.importorskip("torch")
    layers = [layer for _ in range(4) for layer in (nn.Linear(4096, 4096), nn.GELU())]
    model, x = nn.Sequential(*layers).to(gpu), mezzo.randn(4096, 4096, device=gpu)
    optimizer = mezzo.optim.Adam(model.parameters())

    def step():
        optimizer.zero_grad()
        with mezzo.autocast(gpu, mezzo.bfloat16):
            model(x).square().mean().backward()
        optimizer.step()

    step = mezzo.capture(step) if captured else step
    for _ in range(4):
        step()
    mezzo.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as theirs:
        step()
        mezzo.cuda.synchronize()
    total = sum(row.self_device_time_total for row in rows_of(step).values())
    assert total == pytest.approx(sum(event.device_time for event in theirs.events()), rel=0.05)
