"""What `export` makes of its arguments, of writes and of sizes, and what it refuses."""

import io

import pytest

import mezzo
from mezzo import nn
from mezzo.onnx import Dim, TrainingMode, export
from tests.export.runtime import assert_same_outputs, onnx, session_for


def shapes_of(ports):
    return {
        p.name: [x.dim_param or x.dim_value for x in p.type.tensor_type.shape.dim] for p in ports
    }


def writes_through_views(x):
    y = x * 2
    row, columns = y[:, 0], y.t()[1:]
    columns += 1
    row.mul_(y[:, 2])
    y.view(-1)[::2].clamp_(min=0)
    y[y > 3] = 0
    return y, row, columns


def fills_a_constant(x):
    table = mezzo.ones(4, 3)
    early, corner = table + x[0], table[:2, :2]
    table[1] = x.sum(0)
    return early, corner.clone(), table.unsqueeze_(0)


def computes_with_sizes(x):
    n = len(x)
    spread = x.new_zeros(n * 2 + 1, 3)
    spread[1::2] = x
    return spread[: (n + 1) // 2] / n**0.5, mezzo.arange(x.numel()).view(n, -1), x[n - 1]


def broadcasts(x):
    return mezzo.broadcast_tensors(x[:, :1], x[:, None], x[0])


class Doubled(mezzo.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x


def is_wrapped(x):
    return mezzo.compile(mezzo.sin)(mezzo.utils.checkpoint.checkpoint(Doubled.apply, x))


def returns_its_input_twice(x):
    return x, x, mezzo.ones(2), x[x > 0]


@pytest.mark.parametrize(
    "model",
    [
        writes_through_views,
        fills_a_constant,
        computes_with_sizes,
        broadcasts,
        is_wrapped,
        returns_its_input_twice,
    ],
)
def test_programs_keep_their_meaning(model):
    program = export(model, mezzo.randn(2, 3), dynamic_axes={"x": [0]})
    session = session_for(program.model_proto)
    for batch in (2, 5, 1):
        assert_same_outputs(session, model, mezzo.randn(batch, 3))


def test_noise_is_drawn_anew():
    program = export(lambda x: x + mezzo.randn(2000) - mezzo.randn_like(x), mezzo.zeros(1, 2000))
    session = session_for(program.model_proto)
    first, second = (session.run(None, {"x": mezzo.zeros(1, 2000).numpy()})[0] for _ in range(2))
    assert first.var() == pytest.approx(2, rel=0.2) and (first != second).all()


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2), nn.Dropout(0.5))

    def forward(self, x, shift=None, gain=1.0):
        return {"scores": self.layers(x) * gain + shift, "nothing": None}


def test_names_and_axes(tmp_path):
    model, x, shift = Pair(), mezzo.randn(4, 3), mezzo.randn(2)
    graph = export(model, (x, {"shift": shift, "gain": 2.0})).model_proto.graph
    assert shapes_of([*graph.input, *graph.output]) == {
        "x": ["batch", 3],
        "shift": [2],
        "scores": ["batch", 2],
    }
    assert model.training and model.layers[1].num_batches_tracked == 0

    names = {"input_names": ["a", "b"], "output_names": ["c"], "do_constant_folding": True}
    export(model, (x, shift), path := tmp_path / "m.onnx", dynamic_axes={"a": {0: "n"}}, **names)
    saved = onnx.load(path)
    assert shapes_of([*saved.graph.input, *saved.graph.output]) == {
        "a": ["n", 3],
        "b": [2],
        "c": ["n", 2],
    }
    assert (saved.opset_import[0].version, saved.ir_version) == (20, 9)

    program = export(model, (x, shift), file := io.BytesIO(), dynamic_shapes=({0: Dim("n")}, None))
    assert onnx.load_from_string(file.getvalue()) == program.model_proto
    assert mezzo.allclose(program(x[:3], shift)[0], model.eval()(x[:3], shift)["scores"], atol=1e-6)
    assert shapes_of(export(model, (x, shift), dynamic_axes={}).model_proto.graph.input)["x"] == [
        4,
        3,
    ]


def test_weights_apart(tmp_path):
    model, x = nn.Linear(40, 40), mezzo.randn(2, 40)
    assert [p.name for p in export(model, x, None, False).model_proto.graph.input] == [
        "input",
        "weight",
        "bias",
    ]
    program = export(model, x, verify=True)
    for _ in range(2):
        program.save(tmp_path / "m.onnx", external_data=True)
    assert {p.name: p.stat().st_size < 6400 for p in tmp_path.iterdir()} == {
        "m.onnx": True,
        "m.onnx.data": False,
    }
    assert (tmp_path / "m.onnx.data").stat().st_size == 6400
    assert_same_outputs(session_for(tmp_path / "m.onnx"), model, x)


def test_training_mode_uses_the_batch_and_changes_no_buffer():
    model, x = nn.BatchNorm1d(3).eval(), 5 + mezzo.randn(6, 3)
    program = export(model, x, training=TrainingMode.TRAINING)
    assert not model.training and model.running_mean.tolist() == [0, 0, 0]
    assert_same_outputs(session_for(program.model_proto), model.train(), x)


def test_mixed_precision_leaves_as_float32():
    model, x = nn.Sequential(nn.Linear(3, 4), nn.GELU(), nn.Linear(4, 2)), mezzo.randn(2, 3)
    with mezzo.autocast("cpu"):
        program = export(model, x)
    assert_same_outputs(session_for(program.model_proto), model, x)
    (narrow,) = export(model.bfloat16(), x.bfloat16())(x)
    assert narrow.dtype is mezzo.float32 and mezzo.allclose(narrow, model.float()(x), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (
            lambda x: x.lgamma(),
            NotImplementedError,
            r"`lgamma` has no ONNX form \(at .*test_export",
        ),
        (lambda x: x if x.sum() > 0 else -x, NotImplementedError, "reads a tensor's values"),
        (lambda x: mezzo.tensor(x.numpy()), NotImplementedError, "reads a tensor's values"),
        (lambda x: mezzo.stack([2 * row for row in x]), ValueError, "cannot vary"),
        (lambda x: x / int(x.size(0)), ValueError, "cannot vary.* Div at .*test_export"),
        (lambda x: x.view(2, 3), ValueError, "itself fails at other sizes"),
        (lambda x: 3, ValueError, "returns no tensor"),
    ],
)
def test_what_would_be_wrong_is_refused(model, error, message, tmp_path):
    (path := tmp_path / "m.onnx").write_text("the old one")
    with pytest.raises(error, match=message):
        export(model, mezzo.randn(2, 3), path, dynamic_axes={"x": [0]})
    assert path.read_text() == "the old one" and not mezzo.onnx.is_in_onnx_export()


def test_a_batch_that_cannot_vary_is_fixed_with_a_warning():
    with pytest.warns(UserWarning, match="batch is fixed"):
        program = export(lambda x: x.view(6), mezzo.randn(2, 3))
    assert shapes_of(program.model_proto.graph.input) == {"x": [2, 3]}


def test_a_tensor_from_unseen_work_is_refused():
    def model(x):
        return x + mezzo._C.run_traced(None, lambda: x * 2)

    with pytest.raises(NotImplementedError, match="comes from a C\\+\\+ extension"):
        export(model, mezzo.ones(2))
