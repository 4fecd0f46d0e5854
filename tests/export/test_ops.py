"""Each row of the op table gives the same in ONNX Runtime at two sizes, or is refused by name."""

import re

import pytest

import mezzo
from mezzo.onnx._trace import FORMS, ExportError
from tests.export.runtime import assert_same_outputs, session_for
from tests.ops.rows import N
from tests.ops.test_table import draw, each_row
from tests.support import to_mezzo

# A runtime has no arithmetic on the others, or only some.
DTYPES = ("float32", "int64", "bool")


def export_row(row, dtype, opset):
    def call(*inputs):
        return row.call(mezzo, *inputs)

    def inputs(batch):
        return tuple(to_mezzo(draw(spec, dtype, batch)) for spec in row.inputs)

    shapes = [{axis: "n" for axis, n in enumerate(x.shape) if n == N} for x in row.inputs]
    try:
        program = mezzo.onnx.export(call, inputs(3), dynamic_shapes=shapes, opset_version=opset)
        batches = 3, 5
    except ValueError as error:  # Such as a row that takes its batch apart.
        assert "cannot vary" in str(error) or "itself fails" in str(error)
        program = mezzo.onnx.export(call, inputs(3), dynamic_axes={}, opset_version=opset)
        batches = (3,)
    session = session_for(program.model_proto)
    for batch in batches:
        assert_same_outputs(session, call, *inputs(batch))


# Casts to 16 bits are left out of a float32 graph.
@each_row(lambda row: row.inputs and set(row.dtypes) & set(DTYPES) and row.name != "to 16 bits")
@pytest.mark.parametrize("opset", [11, 20])
def test_the_runtime_agrees(row, opset):
    for dtype in (x for x in DTYPES if x in row.dtypes):
        try:
            export_row(row, dtype, opset)
        except ExportError as error:
            named = re.search("`(.+)` has no ONNX form( here: )?", str(error))
            assert "reads a tensor's values" in str(error) or named[2] or named[1] not in FORMS
