"""An ONNX graph as it is built. ONNX's own inference checks each node, and gives its shapes."""

import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mezzo._optional import require

#: A size, the name of a variable one, or None if it is not known before the graph runs.
Extent = int | str | None

# Inference reads the values of constants such as shapes, which are never larger than this.
_MOST_LITERAL_ELEMENTS = 64


@dataclass(eq=False)
class Value:
    """An input, a constant or a node's output."""

    graph: "Graph"
    dtype: np.dtype[Any]
    dims: Sequence[Extent] | None
    name: str | None = None
    array: Any = None
    node: "Node | None" = None
    #: Whether it depends on the elements of an input or on chance, and not on sizes alone.
    is_data: bool = False
    #: Whether anything that it was made from can change its shape from run to run.
    has_variable_source: bool = False


@dataclass(eq=False)
class Node:
    op: str
    inputs: Sequence[Value | None]
    attributes: dict[str, Any]
    #: The line of the model that made it.
    line: str
    outputs: list[Value] = field(default_factory=list)


class _Thread(threading.local):
    graph: "Graph | None" = None


_thread = _Thread()


def is_in_onnx_export() -> bool:
    """Whether this thread is being traced for export."""
    return _thread.graph is not None


def user_line() -> str:
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "mezzo":
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


class Graph:
    """As a context manager, it is the graph that this thread is tracing."""

    def __init__(self, opset: int) -> None:
        self.onnx, self.opset = require("onnx", "export to ONNX"), opset
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self._nodes: dict[Any, Node] = {}
        self._literals: dict[Any, Value] = {}

    def __enter__(self) -> None:
        if is_in_onnx_export():
            raise RuntimeError("onnx.export: another export is under way on this thread")
        _thread.graph = self

    def __exit__(self, *error: object) -> None:
        _thread.graph = None

    @property
    def is_open(self) -> bool:
        return _thread.graph is self

    def code_of(self, dtype: np.dtype[Any]) -> int:
        return int(self.onnx.helper.np_dtype_to_tensor_dtype(dtype))

    def add_input(self, name: str, dtype: np.dtype[Any], dims: Sequence[Extent]) -> Value:
        varies = not all(isinstance(size, int) for size in dims)
        self.inputs.append(Value(self, dtype, dims, name, is_data=True, has_variable_source=varies))
        return self.inputs[-1]

    def constant(self, data: Any, dtype: Any, name: str | None = None) -> Value:
        with np.errstate(over="ignore"):  # A mask such as -1e9 is an infinity in float16.
            array = np.asarray(data, dtype)
        value = Value(self, array.dtype, array.shape, name, array)
        if name is not None or array.size > _MOST_LITERAL_ELEMENTS:
            return value
        return self._literals.setdefault((array.dtype, array.shape, array.tobytes()), value)

    def add(self, op: str, *inputs: Value | None, **attributes: Any) -> Value:
        return self.add_many(op, 1, *inputs, **attributes)[0]

    def add_many(self, op: str, count: int, *inputs: Value | None, **options: Any) -> list[Value]:
        """Adds a node of `count` outputs, unless there is one like it. None omits an attribute."""
        if not self.onnx.defs.has(op, self.opset):
            raise NotImplementedError(f"{op} needs a later opset_version than {self.opset}")
        schema = self.onnx.defs.get_schema(op, self.opset)
        attributes = {name: x for name, x in options.items() if x is not None}
        if "axes" in attributes and "axes" not in schema.attributes:  # Later opsets moved it.
            inputs = *inputs, self.constant(attributes.pop("axes"), np.int64)
        for name in attributes.keys() - schema.attributes.keys():
            raise NotImplementedError(f"{op}'s {name} needs a later opset_version")
        while inputs[-1] is None:
            inputs = inputs[:-1]
        is_random = op.startswith("Random")
        key = len(self._nodes) if is_random else (op, count, inputs, repr(attributes))
        if key in self._nodes:
            return self._nodes[key].outputs
        node = Node(op, inputs, attributes, user_line())
        given = [x for x in inputs if x is not None]
        is_data = is_random or (op != "Shape" and any(x.is_data for x in given))
        # A slice or a range may take its length from data, as NonZero does.
        varies = op == "NonZero" or any(x.has_variable_source for x in given)
        varies |= op in ("Expand", "Range", "Reshape", "Slice", "TopK") and any(
            x.is_data for x in given[op != "Range" :]
        )
        for dtype, dims in self._infer(schema, node, count):
            node.outputs.append(Value(self, dtype, dims, None, None, node, is_data, varies))
        self._nodes[key] = node
        return node.outputs

    def _infer(self, schema: Any, node: Node, count: int) -> list[tuple[np.dtype[Any], Any]]:
        onnx = self.onnx
        names = [f"in{i}" if x else "" for i, x in enumerate(node.inputs)]
        given = {name: x for name, x in zip(names, node.inputs, strict=True) if x}
        outputs = [f"out{i}" for i in range(count)]
        types = {
            name: onnx.helper.make_tensor_type_proto(self.code_of(x.dtype), x.dims)
            for name, x in given.items()
        }
        literals = {
            name: onnx.numpy_helper.from_array(x.array)
            for name, x in given.items()
            if x.array is not None and x.array.size <= _MOST_LITERAL_ELEMENTS
        }
        proto = onnx.helper.make_node(node.op, names, outputs, **node.attributes)
        opsets = [onnx.helper.make_opsetid("", self.opset)]
        try:
            found = onnx.shape_inference.infer_node_outputs(
                schema, proto, types | {"": onnx.TypeProto()}, literals, opset_imports=opsets
            )
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise NotImplementedError(f"opset {self.opset} refuses it: {error}") from None
        results = []
        for kind in (found[name].tensor_type for name in outputs):
            dims = [
                x.dim_value if x.HasField("dim_value") else x.dim_param or None
                for x in kind.shape.dim
            ]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
            results.append((dtype, dims if kind.HasField("shape") else None))
        return results

    def live_nodes(self) -> list[Node]:
        """Those that the outputs need, in the order in which they were made."""
        live = {x.node for x in self.outputs}
        for node in reversed(self._nodes.values()):
            if node in live:
                live.update(x.node for x in node.inputs if x)
        return [node for node in self._nodes.values() if node in live]

    def difference_from(self, other: "Graph") -> str | None:
        """Where the two first compute something else, if anywhere."""
        twins: dict[Value, Value] = dict(zip(self.inputs, other.inputs, strict=True))

        def is_same(a: Value | None, b: Value | None) -> bool:
            if a is None or b is None:
                return a is b
            if a.array is None or b.array is None:
                return twins.get(a) is b
            if a.name or b.name:
                return a.name == b.name
            return a.dtype == b.dtype and np.array_equal(a.array, b.array, equal_nan=True)

        # Each output ends in a node of its own, so a graph that is the start of another has fewer.
        for ours, theirs in zip(self.live_nodes(), other.live_nodes(), strict=False):
            forms = [(x.op, len(x.inputs), len(x.outputs), x.attributes) for x in (ours, theirs)]
            if forms[0] != forms[1] or not all(map(is_same, ours.inputs, theirs.inputs)):
                return f"{ours.op} at {ours.line}"
            twins.update(zip(ours.outputs, theirs.outputs, strict=True))
        if len(self.outputs) == len(other.outputs) and all(
            map(is_same, self.outputs, other.outputs)
        ):
            return None
        return "its outputs"

    def to_model(self, names: Sequence[str], stores_weights: bool, lists_weights: bool) -> Any:
        """A ModelProto, whose outputs have these names."""
        helper = self.onnx.helper
        opsets = [helper.make_opsetid("", self.opset)]
        # Weights apart from the inputs need version 4. A later one would shut old runtimes out.
        version = max(helper.find_min_ir_version_for(opsets), 4)
        model = self.onnx.ModelProto(ir_version=version, opset_import=opsets, producer_name="mezzo")
        graph = model.graph
        graph.name = "main"
        named = {x: str(x.name) for x in self.inputs} | dict(zip(self.outputs, names, strict=True))
        taken = set(named.values())

        def describe(x: Value) -> Any:
            return helper.make_tensor_value_info(named[x], self.code_of(x.dtype), x.dims)

        def name_of(x: Value | None) -> str:
            if x is None or x in named:
                return named[x] if x else ""
            name = x.name or f"/{x.node.op if x.node else 'Constant'}_{len(named)}"
            while name in taken:
                name += "_"
            taken.add(name)
            named[x] = name
            if x.array is not None and (stores_weights or not x.name):
                stored = graph.initializer.add(name=name, data_type=self.code_of(x.dtype))
                stored.dims.extend(x.array.shape)
                stored.raw_data = x.array.tobytes()
            if x.name and (lists_weights or not stores_weights):
                graph.input.append(describe(x))
            return name

        graph.input.extend(map(describe, self.inputs))
        for node in self.live_nodes():
            inputs, outputs = ([name_of(x) for x in side] for side in (node.inputs, node.outputs))
            label = f"{node.op}_{len(graph.node)}"
            graph.node.append(helper.make_node(node.op, inputs, outputs, label, **node.attributes))
        graph.output.extend(map(describe, self.outputs))
        return model

    def add_output(self, value: Value, dims: Sequence[Extent]) -> None:
        # One value can be several outputs, and then needs a name for each.
        node = self._nodes[len(self._nodes)] = Node("Identity", [value], {}, "an output")
        node.outputs.append(Value(self, value.dtype, dims, node=node))
        self.outputs += node.outputs
