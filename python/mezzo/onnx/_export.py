"""`export`: traces a model at two sizes, and writes the graph if they agree."""

import contextlib
import enum
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mezzo import _C
from mezzo._C import Tensor
from mezzo._grad_mode import no_grad
from mezzo._optional import require
from mezzo._serialization import File, _path_of
from mezzo._structure import take_apart
from mezzo._support import warn
from mezzo.amp import autocast
from mezzo.nn import Module
from mezzo.nn._native import random_state_kept
from mezzo.onnx._graph import Extent, Graph
from mezzo.onnx._inputs import Port, apply_dynamic_axes, input_ports, output_ports, rename

DEFAULT_OPSET, OLDEST_OPSET, NEWEST_OPSET = 20, 11, 23
# A protobuf holds less than 2 GiB, and the nodes need some of that.
_MOST_WEIGHT_BYTES = 2**31 - 2**26
# These tune PyTorch's two exporters or their reports, and cannot change a result.
_HINTS = (
    "artifacts_dir autograd_inlining custom_opsets do_constant_folding dump_exported_program "
    "dynamo export_modules_as_functions external_data fallback optimize profile report"
)


class TrainingMode(enum.Enum):
    EVAL, PRESERVE, TRAINING = range(3)


class OperatorExportTypes(enum.Enum):
    ONNX = 0


class ONNXProgram:
    """An exported model."""

    def __init__(self, model_proto: Any) -> None:
        self.model_proto = model_proto

    def __call__(self, /, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        """Runs it in ONNX Runtime, on arguments that are arranged as those of the export were."""
        runtime = require("onnxruntime", "running an exported model")
        with tempfile.TemporaryDirectory() as folder:
            self.save(path := Path(folder) / "model.onnx")
            session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
        tensors: list[Tensor] = []
        take_apart((args, kwargs), tensors)
        to_numpy = require("onnx", "export to ONNX").helper.tensor_dtype_to_np_dtype
        feed = {
            port.name: _C.values_of(x).astype(to_numpy(port.type.tensor_type.elem_type))
            for port, x in zip(self.model_proto.graph.input, tensors, strict=False)
        }
        return tuple(_C.copy_array(x, "cpu").view(x.shape) for x in session.run(None, feed))

    def optimize(self) -> None:
        """Does nothing: constants have been folded, and a runtime fuses the rest."""

    def save(self, destination: File, *, external_data: bool = False) -> None:
        """Weights go to NAME.data if they pass 2 GiB, or if asked. A failure keeps the old file."""
        onnx, model = require("onnx", "export to ONNX"), self.model_proto
        external_data |= sum(len(x.raw_data) for x in model.graph.initializer) > _MOST_WEIGHT_BYTES
        if (path := _path_of(destination, "write")) is None:
            if external_data:
                raise ValueError("onnx.export: weights in a file of their own need a path")
            onnx.save_model(model, destination, "protobuf")
            return
        target = Path(os.fsdecode(path)).resolve()
        if external_data:  # Saving moves the weights out of the model.
            (model := onnx.ModelProto()).CopyFrom(self.model_proto)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            partial, data = Path(folder) / target.name, f"{target.name}.data"
            onnx.save_model(
                model, partial, "protobuf", save_as_external_data=external_data, location=data
            )
            if partial.with_name(data).exists():
                partial.with_name(data).replace(target.with_name(data))
            partial.replace(target)


class _Call:
    """A model with its example."""

    def __init__(self, model: Callable[..., Any], args: Any, kwargs: Any, opset: int) -> None:
        self.model, self._opset = model, opset
        _, self._rebuild = take_apart((args, kwargs), [])
        self.modules = dict(model.named_modules()) if isinstance(model, Module) else {}

    def run(self, tensors: Sequence[Tensor]) -> Any:
        args, kwargs = self._rebuild(iter(tensors))
        return self.model(*args, **kwargs)

    def trace(self, inputs: list[Port], tensors: Sequence[Tensor]) -> tuple[Graph, list[Port]]:
        from mezzo.onnx import _forms, _trace  # Libraries import this package for its queries.

        graph = Graph(self._opset)
        tracer = _trace.Tracer(graph, self.modules)
        tensors = [x.detach().clone() for x in tensors]  # The model may write to them.
        for port, x in zip(inputs, tensors, strict=True):
            axes = port.axes()
            dims = [axes.get(axis, size) for axis, size in enumerate(x.shape)]
            tracer.bind(x, graph.add_input(port.name, tracer.numpy_type(x.dtype), dims))

        def work() -> list[Port]:
            outputs = output_ports(self.run(tensors))
            for port in outputs:
                dims = [getattr(size, "label", size) for size in port.tensor.shape]
                graph.add_output(tracer.value_of(port.tensor), dims)
            return outputs

        with _forms.replacements():
            return graph, tracer.run(work)

    def trace_and_check(self, inputs: list[Port]) -> tuple[Graph, list[Port]]:
        """A trace keeps what Python made of the sizes, so another size has to give the same."""
        graph, outputs = self.trace(inputs, [x.tensor for x in inputs])
        if not any(x.axes() for x in inputs):
            return graph, outputs
        names = sorted({name for x in inputs for name in x.axes().values()})
        for is_smaller in (True, False):
            try:
                other, others = self.trace(inputs, [_resized(x, is_smaller) for x in inputs])
                break
            except (AssertionError, IndexError, RuntimeError, ValueError) as error:
                if not is_smaller:
                    raise ValueError(
                        f"onnx.export: the model itself fails at other sizes of {names}: {error}"
                    ) from error
        if place := graph.difference_from(other):
            raise ValueError(
                f"onnx.export: {names} cannot vary, as the model does other work at other sizes, "
                f"first in {place}. It may loop over a size, branch on it, or pass it to int()"
            )
        _label_outputs(graph, outputs, others, inputs, is_smaller)
        return graph, outputs


def _other_size(size: int, is_smaller: bool) -> int:
    """A half or a double keeps what is even, and what is equal. A size of 1 would broadcast."""
    return size // 2 if is_smaller and size >= 4 and size % 2 == 0 else 2 * size


def _resized(port: Port, is_smaller: bool) -> Tensor:
    x = port.tensor
    for axis in port.axes():
        size = x.size(axis)
        places = _C.functions.arange(_other_size(size, is_smaller), device=x.device)
        x = x.index_select(axis, places % size)
    return x


def _label_outputs(
    graph: Graph, outputs: list[Port], others: list[Port], inputs: list[Port], is_smaller: bool
) -> None:
    """Names the axes of unknown size that followed one input's axis in both traces."""
    followed: dict[tuple[int, int], set[str]] = {}
    for port in inputs:
        for axis, name in port.axes().items():
            size = port.tensor.size(axis)
            followed.setdefault((size, _other_size(size, is_smaller)), set()).add(name)
    for value, ours, theirs in zip(graph.outputs, outputs, others, strict=True):
        pairs = zip(ours.tensor.shape, theirs.tensor.shape, strict=True)
        dims: list[Extent] = []
        for extent, pair in zip(value.dims or (), pairs, strict=True):
            names = followed.get(pair, set())
            dims.append(min(names) if extent is None and len(names) == 1 else extent)
        value.dims = dims


def _with_variable_batch(call: _Call, inputs: list[Port]) -> tuple[Graph, list[Port]]:
    """The first axis of the first input varies, and that of the others if it has the same size."""
    batched = [x for x in inputs if x.tensor.ndim > 0]
    batched = [x for x in batched if len(x.tensor) == len(batched[0].tensor)]
    try:
        ports = [Port(x.name, x.tensor, {0: "batch"}) if x in batched else x for x in inputs]
        return call.trace_and_check(ports)
    except (NotImplementedError, TypeError, ValueError) as error:
        traced = call.trace_and_check(inputs)
        warn(f"{error}. So the batch is fixed; dynamic_axes={{}} asks for that")
        return traced


@contextlib.contextmanager
def _prepared(modules: Mapping[str, Module], model: Any, mode: TrainingMode) -> Iterator[None]:
    modes = {module: module.training for module in modules.values()}
    kept = {} if mode is TrainingMode.EVAL else {x: x.clone() for x in model.buffers()}
    try:
        if modules and mode is not TrainingMode.PRESERVE:
            model.train(mode is TrainingMode.TRAINING)
        with no_grad(), autocast("cpu", enabled=False), autocast("cuda", enabled=False):
            with random_state_kept():
                yield
            for buffer, values in kept.items():
                buffer.copy_(values)
    finally:
        for module, training in modes.items():
            module.training = training


def _verify(program: ONNXProgram, call: _Call, inputs: list[Port], names: list[str]) -> None:
    tensors = [x.tensor.clone() for x in inputs]
    results = program(*tensors)
    for name, ours, theirs in zip(names, output_ports(call.run(tensors)), results, strict=True):
        expected, found = (_C.values_of(x).astype(np.float64) for x in (ours.tensor, theirs))
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        bound = (1e-2 if ours.tensor.element_size() == 2 or ours.tensor.is_cuda else 1e-4) * scale
        if expected.shape != found.shape or not np.allclose(found, expected, 0, bound, True):
            raise RuntimeError(f"onnx.export: ONNX Runtime gives other values for '{name}'")


def export(
    model: Callable[..., Any],
    args: Any = (),
    f: File | None = None,
    export_params: bool = True,
    verbose: bool | None = None,
    *,
    kwargs: dict[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    dynamic_shapes: Any = None,
    training: TrainingMode = TrainingMode.EVAL,
    keep_initializers_as_inputs: bool | None = False,
    verify: bool = False,
    operator_export_type: OperatorExportTypes = OperatorExportTypes.ONNX,
    custom_translation_table: None = None,
    **hints: Any,
) -> ONNXProgram:
    """Traces `model(*args, **kwargs)`, by default in eval mode, and writes it to `f` as ONNX.

    Without `dynamic_axes` or `dynamic_shapes`, the first axis varies if the model lets it. With
    `verify`, ONNX Runtime has to give the model's outputs for the example.
    """
    for name in hints.keys() - _HINTS.split():
        raise TypeError(f"onnx.export: there is no argument '{name}'")
    if custom_translation_table:
        raise NotImplementedError("onnx.export: Mezzo does not support custom_translation_table")
    opset = opset_version or DEFAULT_OPSET
    if not 0 < opset <= NEWEST_OPSET:
        raise ValueError(f"onnx.export: opset_version can be at most {NEWEST_OPSET}, not {opset}")
    if opset < OLDEST_OPSET:
        warn(f"onnx.export: the file has opset {OLDEST_OPSET}, as Mezzo writes none before that")
        opset = OLDEST_OPSET
    args = args if isinstance(args, tuple) else (args,)
    if kwargs is None and args and isinstance(args[-1], Mapping):
        args, kwargs = args[:-1], args[-1]
    kwargs = dict(kwargs or {})
    while getattr(model, "_is_wrapper", False) or "_orig_mod" in getattr(model, "_modules", ()):
        model = next(model.children())  # type: ignore[attr-defined]

    call = _Call(model, args, kwargs, opset)
    inputs = input_ports(getattr(model, "forward", model), args, kwargs, dynamic_shapes)
    rename(inputs, input_names, "input_names")
    apply_dynamic_axes(inputs, dynamic_axes or {})
    with _prepared(call.modules, model, training):
        if dynamic_axes is None and dynamic_shapes is None:
            graph, outputs = _with_variable_batch(call, inputs)
        else:
            graph, outputs = call.trace_and_check(inputs)
        rename(outputs, output_names, "output_names")
        _check_names([x.name for x in (*inputs, *outputs)], dynamic_axes or {})
        apply_dynamic_axes(outputs, dynamic_axes or {})
        for value, port in zip(graph.outputs, outputs, strict=True):
            value.dims = [port.axes().get(axis, x) for axis, x in enumerate(value.dims or ())]
        names = [x.name for x in outputs]
        lists_weights = bool(keep_initializers_as_inputs)
        program = ONNXProgram(graph.to_model(names, export_params, lists_weights))
        if verify:
            _verify(program, call, inputs, names)
    if verbose:
        print("\n".join(map(graph.onnx.printer.to_text, program.model_proto.graph.node)))
    if f is not None:
        program.save(f)
    return program


def _check_names(names: list[str], dynamic_axes: Mapping[str, Any]) -> None:
    if len(set(names)) < len(names):
        raise ValueError(f"onnx.export: inputs and outputs need names that differ, not {names}")
    for name in dynamic_axes.keys() - names:
        warn(f"onnx.export: dynamic_axes has '{name}', which is none of {names}")
