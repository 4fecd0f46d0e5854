"""`mezzo export`: writes a trained model as ONNX."""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import mezzo
from mezzo import Tensor
from mezzo._optional import require
from mezzo.cli.predict import Request, find_model
from mezzo.cli.train.folders import back_up
from mezzo.cli.train.options import Hardware
from mezzo.nn import Module
from mezzo.onnx._export import DEFAULT_OPSET


@dataclass
class Portable:
    """What a model's `to_export` returns."""

    model: Module
    #: By name, an example and the names of its variable axes.
    inputs: dict[str, tuple[Tensor, dict[int, str]]]
    outputs: list[str]
    #: Takes the inputs in the model's place, to add what comes before or after it.
    call: Callable[..., Any] | None = None
    #: What a user of the file needs, such as the names of the classes. It is stored as JSON.
    metadata: dict[str, Any] = field(default_factory=dict)


class _Whole(Module):
    def __init__(self, portable: Portable) -> None:
        super().__init__()
        self.model, self.forward = portable.model, portable.call or portable.model.__call__


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "export",
        help="write a trained model as ONNX",
        description="Writes a trained model as an ONNX file, in float32 and with a variable batch.",
    )
    add = parser.add_argument
    add("folder", type=Path, metavar="RUN", help="the results of `mezzo train`, or a model")
    add("-o", "--out", type=Path, metavar="FILE", help="default: model.onnx in that folder")
    add("--opset", type=int, default=DEFAULT_OPSET, help="default: %(default)s")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    require("onnx", "export to ONNX")
    folder: Path = options.folder
    command, checkpoint = find_model(folder)
    out: Path = options.out or (folder if folder.is_dir() else folder.parent) / "model.onnx"
    if out.suffix != ".onnx" or not out.parent.is_dir():
        raise ValueError(f"--out must name a .onnx file in a folder that exists, not {out}")
    request = Request(folder, options, Hardware("cpu", "fp32"), checkpoint)
    portable: Portable = command.to_export(request)
    program = mezzo.onnx.export(
        _Whole(portable),
        tuple(example for example, _ in portable.inputs.values()),
        input_names=list(portable.inputs),
        output_names=portable.outputs,
        opset_version=options.opset,
        dynamic_axes={name: axes for name, (_, axes) in portable.inputs.items()},
    )
    proto = program.model_proto
    for key, value in portable.metadata.items():
        proto.metadata_props.add(key=key, value=json.dumps(value))
    back_up(out)
    program.save(out)
    print(f"Wrote {out}")
    for side, ports in {"Input": proto.graph.input, "Output": proto.graph.output}.items():
        for port in ports:
            dims = port.type.tensor_type.shape.dim
            sizes = ", ".join(str(x.dim_param or x.dim_value or "?") for x in dims)
            print(f"{side} {port.name}: [{sizes}]")
