"""Export of models to ONNX. It needs the `onnx` package, which is imported on first use."""

from mezzo.onnx._export import ONNXProgram as ONNXProgram
from mezzo.onnx._export import OperatorExportTypes as OperatorExportTypes
from mezzo.onnx._export import TrainingMode as TrainingMode
from mezzo.onnx._export import export as export
from mezzo.onnx._graph import is_in_onnx_export as is_in_onnx_export
from mezzo.onnx._inputs import Dim as Dim
