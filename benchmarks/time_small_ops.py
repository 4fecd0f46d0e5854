"""Times ops on tiny tensors, where nearly all the time is overhead, in Mezzo and in PyTorch.

python time_small_ops.py [--device cuda]
"""

import argparse
import json
import timeit
from typing import Any

import torch

import mezzo

STATEMENTS = {
    "add": "x + y",
    "add, on the tape": "w + y",
    "scalar product": "x * 2.0",
    "in place": "x.add_(y)",
    "relu": "t.relu(x)",
    "view": "x.view(-1)",
    "index": "x[0]",
    "sum": "x.sum()",
    "matmul": "x @ y",
    "Linear": "layer(x)",
    "forward and backward": "(w * y).sum().backward()",
}


def microseconds(library: Any, statement: str, device: str) -> float:
    x, y, w = (library.rand(4, 4, device=device) for _ in range(3))
    names = dict(
        t=library, x=x, y=y, w=w.requires_grad_(), layer=library.nn.Linear(4, 4).to(device)
    )
    count = 2000
    return round(
        min(timeit.repeat(statement, globals=names, number=count, repeat=7)) / count * 1e6, 2
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    for name, statement in STATEMENTS.items():
        times = {f"{t.__name__}_us": microseconds(t, statement, device) for t in (mezzo, torch)}
        print(json.dumps({"op": name} | times), flush=True)


if __name__ == "__main__":
    main()
