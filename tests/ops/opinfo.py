"""Runs PyTorch's own operator tests, the OpInfo database, against Mezzo.

Each operator is called as a function, as a method and in place. PyTorch on the CPU is the reference
for Mezzo on either device. test_opinfo.py runs a share; for all, run this file.
"""

import argparse
import functools
import json
import multiprocessing
import random
import types
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import torch

import mezzo

TOLERANCE = {"float64": 1e-7, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
DRAWN = [
    "empty", "rand_", "randn", "randint", "normal", "bernoulli", "multinomial", "uniform",
    "exponential", "dropout",
]  # fmt: skip
TIED = ("topk", "kthvalue", "median", "sort")  # Which of several equals they find is unspecified.
# Every sample of this op names an argument that Mezzo lacks. Its default is left out.
DEFAULTS = {"quantile": ("interpolation", "linear")}


def name_of(constant):
    return str(constant).rpartition(".")[2]


def lookup(root, path):
    return functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), root)


def attempt(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return error


def copy_tensor(source, lib, device):
    """A copy in `lib` with the same order of strides, the same broadcasting, and gaps if any.

    On some CPUs, PyTorch's copy of a bfloat16 NaN gains a minus sign, which `signbit` then shows.
    """
    core = source.detach().cpu()[tuple(slice(None if step else 1) for step in source.stride())]
    order = sorted(range(core.ndim), key=lambda d: -core.stride(d))
    gaps = not (core := core.permute(order)).is_contiguous()
    core = torch.stack([torch.zeros_like(core), core], -1) if gaps else core
    values = (core.float() if core.dtype == torch.bfloat16 else core).numpy().copy()
    copy = lib.tensor(values, dtype=getattr(lib, name_of(source.dtype)), device=device)
    copy = (copy[..., 1] if gaps else copy).permute([order.index(d) for d in range(source.ndim)])
    return copy.expand(tuple(source.shape)).detach()


def convert(value, lib, device, widen=False, grad=False):
    """Copies any nest of arguments into `lib`, with `widen` in float64."""
    if isinstance(value, torch.Tensor):
        source = value.double() if widen and value.is_floating_point() else value
        return copy_tensor(source, lib, device).requires_grad_(grad and value.requires_grad)
    if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
        return getattr(lib, name_of(value))
    if isinstance(value, dict):
        return {key: convert(item, lib, device, widen, grad) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(convert(item, lib, device, widen, grad) for item in value)
    return device if isinstance(value, torch.device) or repr(value) == "'cpu'" else value


def leaves(value):
    value = list(value.values()) if isinstance(value, dict) else value
    return [x for v in value for x in leaves(v)] if isinstance(value, list | tuple) else [value]


def snapshot(value):
    """The dtype's name and the values, of either library's tensor or of a plain value."""
    if not hasattr(value, "detach"):
        return type(value).__name__, np.asarray(0 if value is None else value)
    dtype, value = name_of(value.dtype), value.detach().cpu()
    return dtype, (value.double() if dtype in TOLERANCE else value).numpy().copy()


def observe(function, arguments, lib, device, widen=False, grad=False, parameters=()):
    """Calls `function`, and returns its results, its arguments afterwards, and their gradients."""
    args, kwargs = arguments = convert(arguments, lib, device, widen, grad)
    results = leaves(function(*args, **kwargs))
    inputs = [x for x in leaves(arguments) if isinstance(x, lib.Tensor)] + list(parameters)
    seen = {f"result {i}": snapshot(y) for i, y in enumerate(results)}
    seen |= {f"input {i} afterwards": snapshot(x) for i, x in enumerate(inputs)}
    outputs = [y for y in results if getattr(y, "requires_grad", False)]
    if outputs and (inputs := [x for x in inputs if x.requires_grad]):
        draw = functools.partial(np.random.default_rng(0).uniform, 0.5, 2)
        seeds = [lib.tensor(draw(tuple(y.shape))).to(y.device, y.dtype) for y in outputs]
        for i, g in enumerate(lib.autograd.grad(outputs, inputs, seeds, allow_unused=True)):
            x = inputs[i].detach()  # The slope at an infinity or a NaN is a matter of taste.
            seen[f"gradient {i}"] = snapshot((x * 0 if g is None else g).where(x.isfinite(), 0))
    return seen


def difference(got, want, wide, dtype, compared):
    """The first disagreement. An element may match PyTorch in its own dtype, or in float64."""
    if got.keys() != want.keys():
        return f"only one side has {sorted(got.keys() ^ want.keys())}"
    for key, (kind, expected) in want.items():
        actual_kind, actual = got[key]
        if (actual_kind, actual.shape) != (kind, expected.shape):
            return f"{key} is {actual_kind}{list(actual.shape)}, not {kind}{list(expected.shape)}"
        same, margin = actual == expected, max(TOLERANCE.get(kind, 0), TOLERANCE.get(dtype, 0))
        for reference in (expected, wide.get(key, want[key])[1]) if "float" in kind else ():
            if reference.shape == actual.shape:
                same |= np.isclose(actual, reference, margin, margin, equal_nan=True)
        if compared(key) and not np.all(same):
            return f"{key} has {actual[~same][:3].tolist()}, not {expected[~same][:3].tolist()}"


def judge(run, device, dtype, compared=lambda key: True):
    """The verdict on `run(lib, device, widen)`, and the reason."""
    want, got = attempt(run, torch, "cpu", False), attempt(run, mezzo, device, False)
    if isinstance(want, Exception):
        return ("raised", None) if isinstance(got, Exception) else ("accepted", repr(want)[:160])
    if isinstance(got, Exception):
        return "refused", repr(got)[:160]
    problem = difference(got, want, {}, dtype, compared)
    if problem and isinstance(wide := attempt(run, torch, "cpu", True), dict):
        problem = difference(got, want, wide, dtype, compared)
    return ("wrong", problem) if problem else ("agree", None)


def describe(value):
    if isinstance(value, torch.Tensor):
        return f"{name_of(value.dtype)}{list(value.shape)}" + "~" * (not value.is_contiguous())
    if isinstance(value, dict):
        return ", ".join(f"{key}={describe(item)}" for key, item in value.items())
    return f"({', '.join(map(describe, value))})" if isinstance(value, list | tuple) else str(value)


def counterpart(theirs, *paths):
    """Mezzo's callable. Where the database wraps a call, the wrapper with Mezzo as its `torch`."""
    ours = next(filter(None, (lookup(mezzo, path) for path in paths)), None)
    if not ours or "common_methods_invocations" not in str(getattr(theirs, "__module__", "")):
        return ours
    scope = theirs.__globals__ | {"torch": mezzo, "wrapper_set_seed": lambda f, *a, **k: f(*a, **k)}
    return types.FunctionType(theirs.__code__, scope, None, theirs.__defaults__, theirs.__closure__)


def samples(op, dtype, limit, extremes):
    """A seeded share of the usual samples, and of those with extreme values and mixed dtypes."""
    grad = dtype in (torch.float32, torch.float64) and op.supports_autograd
    for source in [op.sample_inputs] + [op.reference_inputs] * bool(
        extremes and op.reference_inputs_func
    ):
        group = attempt(list, source("cpu", dtype, grad))  # Some cannot require gradients.
        group = group if isinstance(group, list) else source("cpu", dtype)
        group = [s for s in group if getattr(s.input, "numel", int)() < 100_000]
        yield from random.Random(0).sample(group, min(len(group), limit))


def check_op(op, options):
    """Yields (verdict, reason, call) for each sample, and for each input that must raise."""
    method = f"Tensor.{op.name}"
    forms = {
        "function": (op.op, op.name if lookup(torch, op.name) else method),
        "method": (op.method_variant, method),
        "in place": (op.inplace_variant, f"{method}_"),
    }
    pairs = {form: {torch: f, mezzo: counterpart(f, at)} for form, (f, at) in forms.items() if f}
    forms = {form: pair for form, pair in pairs.items() if pair[mezzo]}
    yield from (("lacking" if forms else "absent", f, None) for f in pairs if f not in forms)

    def check(form, sample, dtype):
        kwargs = dict(item for item in sample.kwargs.items() if item != DEFAULTS.get(op.name))
        arguments = (sample.input, *sample.args), kwargs
        drawn = any(word in op.name for word in DRAWN) or sample.kwargs.get("dropout_p")
        grad = form != "in place" and not drawn

        def run(lib, *where):
            return observe(forms[form][lib], arguments, lib, *where, grad)

        def compared(key):
            return not drawn and not (op.name in TIED and key == "result 1")

        return *judge(run, options.device, dtype, compared), f"{form} {describe(arguments)}"

    for dtype in options.dtypes:
        if forms and op.supports_dtype(getattr(torch, dtype), "cpu"):
            chosen = samples(op, getattr(torch, dtype), options.samples, options.extremes)
            for i, sample in enumerate(chosen):
                for j, form in enumerate(forms):  # They take turns at having gaps.
                    yield check(form, sample.noncontiguous() if (i + j) % 2 else sample, dtype)
    for case in op.error_inputs("cpu") if forms and op.error_inputs_func else ():
        yield check(next(iter(forms)), case.sample_input, "float32")


def work(check, database, start, options, pipe):
    warnings.simplefilter("ignore")
    mezzo.backends.cudnn.allow_tf32 = False
    entries = [pair for pair in database().items() if not options.only or pair[0] in options.only]
    entries = entries[options.shard[0] :: options.shard[1]]
    pipe.send([name for name, _ in entries])
    for _, entry in entries[start:]:
        counts, notes = Counter(), {}
        for verdict, reason, call in check(entry, options):
            counts[verdict] += 1
            if reason and len(notes.setdefault(verdict, {})) < 40:
                notes[verdict].setdefault(reason, call)
        mezzo.ones(1, device=options.device).item()  # Dies if this entry has broken the device.
        worst = next((v for v in ("wrong", "refused", "agree", "absent") if counts[v]), "untested")
        pipe.send({"status": worst.replace("refused", "partial"), "counts": counts, "notes": notes})


def main(check, database, description, dtypes):
    """Checks the entries in a child process, and starts another after a crash or a hang."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtypes", type=lambda text: text.split(","), default=dtypes)
    parser.add_argument("--shard", type=lambda text: [*map(int, text.split("/"))], default="0/1")
    parser.add_argument("--only", nargs="+", help="the names to check")
    parser.add_argument("--samples", type=int, default=40, help="at most, of each kind and dtype")
    parser.add_argument("--extremes", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--timeout", type=float, default=180, help="seconds for each entry")
    parser.add_argument("--json", type=Path, help="a file for the details")
    options, context = parser.parse_args(), multiprocessing.get_context("spawn")
    child, names, report = None, None, {}
    while names is None or len(report) < len(names):
        if child is None:
            pipe, end = context.Pipe(duplex=False)
            job = check, database, len(report), options, end
            (child := context.Process(target=work, args=job, daemon=True)).start()
            end.close()
            names = pipe.recv()
            continue
        if not pipe.poll(options.timeout):
            child.kill()
        if isinstance(result := attempt(pipe.recv), Exception):
            child.join()
            notes = {"crash": {f"exit code {child.exitcode}": ""}}
            child, result = None, {"status": "crash", "counts": Counter(), "notes": notes}
        report[name := names[len(report)]] = result
        for verdict in ("crash", "wrong", "accepted"):
            for reason, call in list(result["notes"].get(verdict, {}).items())[:2]:
                print(f"{verdict.upper()} {name}: {reason}; {call}", flush=True)
    if options.json:
        options.json.write_text(json.dumps(report, indent=1))
    print("calls:", dict(sum((result["counts"] for result in report.values()), Counter())))
    total = Counter(agree=0, partial=0, wrong=0, crash=0, absent=0)
    total.update(result["status"] for result in report.values())
    print(", ".join(f"{status} {n}" for status, n in total.items()), f"of {len(report)}")
    raise SystemExit(bool(total["wrong"] or total["crash"]))


def operators():
    from torch.testing._internal.common_methods_invocations import op_db  # Slow to import.

    # The database calls `__rpow__` with a number for `self`, which PyTorch's Python version takes.
    return {op.full_name: op for op in op_db if op.name != "__rpow__"}


if __name__ == "__main__":
    main(check_op, operators, __doc__, "float32,int64,bfloat16,float16,bool")
