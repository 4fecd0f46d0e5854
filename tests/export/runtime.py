"""Running exported models in ONNX Runtime."""

import numpy as np
import pytest

import mezzo
from mezzo._structure import take_apart

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def session_for(model):
    """Of a ModelProto or a path, which ONNX's strictest check has to pass."""
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def arrays_in(value):
    take_apart(value, tensors := [])
    return [x.detach().cpu().numpy().copy() for x in tensors]


def assert_same_outputs(session, model, *args, tolerance=1e-4, **kwargs):
    names = [x.name for x in session.get_inputs()]
    found = session.run(None, dict(zip(names, arrays_in((args, kwargs)), strict=True)))
    with mezzo.no_grad():
        expected = arrays_in(model(*args, **kwargs))
    for ours, theirs in zip(expected, found, strict=True):
        np.testing.assert_allclose(theirs, ours, tolerance, tolerance, strict=True)
