"""`mezzo doctor`: devices, libraries and caches, and what is wrong with them."""

import argparse
import os
import platform
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mezzo
import mezzo.distributed as dist
from mezzo import _C
from mezzo._libraries import CUDA_PLUGIN, Library, libraries_of
from mezzo.cli.self_test import devices, kernels

_PLUGINS = {
    CUDA_PLUGIN: "use a GPU",
    "libmezzo_tracing.so": "time kernels in profiles",
    "libmezzo_nccl.so": "train on several GPUs",
}


@dataclass
class Finding:
    text: str
    is_problem: bool = False


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "doctor",
        help="check devices, libraries and caches",
        description="Prints devices, library versions as built and as loaded, and the state of the "
        "cache, and explains any mismatch. Exits with 1 if something cannot work.",
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="also spend about a minute comparing the kernels with the CPU and, "
        "on several GPUs, checking and timing collectives and parallel training",
    )
    parser.set_defaults(run=run)


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split("."))


def diagnose(library: Library) -> Finding | None:
    name, built, loaded = library.name, library.built, library.loaded
    if not loaded or loaded == built:
        return None
    ours, theirs = _numbers(built), _numbers(loaded)
    if name == "driver":
        if theirs[0] >= ours[0]:
            return None
        return Finding(
            f"The driver supports CUDA up to {loaded}, but Mezzo was built with {built}. Update "
            f"the driver, or rebuild Mezzo with CUDA {theirs[0]}.",
            is_problem=True,
        )
    fact = f"Mezzo was built with {name} {built}, but {loaded} is loaded, from {library.path}."
    cause = "LD_LIBRARY_PATH decides which is found, unless PyTorch has loaded its own first."
    if theirs[0] != ours[0]:
        advice = f"They are not compatible: rebuild Mezzo, or load version {ours[0]}."
        return Finding(f"{fact} {advice} {cause}", is_problem=True)
    if theirs < ours:
        return Finding(f"{fact} An older one may lack kernels or functions. {cause}")
    return Finding(
        f"{fact} That works, but it may choose other kernels: `mezzo bench --compare` shows "
        "whether they are slower."
    )


def _print_devices() -> None:
    print(f"\nDevices\n  cpu     {platform.machine()}, {mezzo.get_num_threads()} threads")
    for index in range(max(1, mezzo.cuda.device_count())):
        try:
            gpu = mezzo.cuda.get_device_properties(index)
            print(
                f"  cuda:{index}  {gpu.name}, compute capability {gpu.major}.{gpu.minor}, "
                f"{gpu.total_memory / 2**30:.0f} GiB"
            )
        except RuntimeError as error:
            print(f"  cuda    {error}")
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        print(f"  CUDA_VISIBLE_DEVICES is '{visible}'")


def _check_kernels() -> list[Finding]:
    """Compiles and runs one, and a library's GEMM, on each GPU."""
    findings = []
    for index in range(mezzo.cuda.device_count()):
        try:
            ones = mezzo.ones(64, 64, device=f"cuda:{index}")
            (ones @ ones).sum().item()
        except RuntimeError as error:
            findings.append(Finding(f"cuda:{index} cannot run a kernel: {error}", is_problem=True))
    return findings


def _check_libraries() -> list[Finding]:
    layout = "  {:<13} {:<9} {:<9} {}"
    print("\nLibraries\n" + layout.format("", "built", "loaded", "from"))
    findings: list[Finding | None] = []
    for plugin, purpose in _PLUGINS.items():
        try:
            libraries = libraries_of(plugin)
        except RuntimeError as error:
            advice = "Install the library, or add its folder to LD_LIBRARY_PATH."
            findings.append(Finding(f"Mezzo cannot {purpose}: {error}. {advice}", is_problem=True))
            libraries = []
        if libraries is None:
            findings.append(Finding(f"This build cannot {purpose}: it has no {plugin}."))
        if not libraries and plugin == CUDA_PLUGIN:
            break  # The others need this one.
        for library in libraries or []:
            cells = (library.name, library.built, library.loaded or "none", library.path)
            print(layout.format(*cells).rstrip())
            findings.append(diagnose(library))
    return [finding for finding in findings if finding is not None]


def _check_cache() -> list[Finding]:
    remedy = "Every run then compiles and times its kernels again; set MEZZO_CACHE_DIR."
    try:
        name = _C.profiler.cache_folder()
    except RuntimeError:
        return []  # Only a GPU needs the cache, and _check_libraries has said why there is none.
    if not name:
        return [Finding(f"There is no cache. {remedy}")] if mezzo.cuda.is_available() else []
    folder = Path(name).absolute()
    print(f"\nCache, in {folder}; it is safe to delete")
    for kind, contents in (("kernels", "compiled kernels"), ("plans", "choices of kernel")):
        sizes = [file.stat().st_size for file in (folder / kind).glob("*")]
        print(f"  {len(sizes)} {contents}, {sum(sizes) / 2**20:.1f} MiB")
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        return []
    return [Finding(f"The cache cannot be written, in {nearest}. {remedy}", is_problem=True)]


def _self_test() -> list[Finding]:
    """Without a GPU, it checks the CPU's narrower types, and lets the CPU play two devices."""
    gpus = [f"cuda:{index}" for index in range(mezzo.cuda.device_count())]
    passed = []
    for device in {mezzo.cuda.get_device_name(gpu): gpu for gpu in gpus[::-1]}.values() or ["cpu"]:
        print(f"\nKernels on {device}, against float64 on the CPU")
        passed += kernels.check_kernels(device)
    if len(together := gpus or ["cpu"] * 2) > 1:
        print(f"\n{len(together)} devices in one process")
        passed += devices.check_one_process(together)
        if dist.is_nccl_available() if gpus else dist.is_gloo_available():
            print(f"\n{len(together)} ranks", flush=True)
            passed.append(devices.check_ranks(together))
    if all(passed):
        return []
    advice = "Please report this output, and do not rely on what has failed."
    return [Finding(f"{passed.count(False)} of the checks failed. {advice}", is_problem=True)]


def run(options: argparse.Namespace) -> None:
    place = Path(mezzo.__file__).parent
    print(f"Mezzo {mezzo.__version__}, in {place}; Python {platform.python_version()}")
    _print_devices()
    findings = _check_libraries() + _check_cache() + _check_kernels()
    if options.check:
        findings += _self_test()
    print()
    for finding in findings:
        label = "Problem" if finding.is_problem else "Note"
        print(textwrap.fill(f"{label}: {finding.text}", 100, subsequent_indent="  "))
    if any(finding.is_problem for finding in findings):
        raise SystemExit(1)
    print("No problem was found.")
