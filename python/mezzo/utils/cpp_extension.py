"""Builds and imports modules that are written in C++, on the fly. See docs/cpp.md."""

import importlib.util
import os
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from mezzo import _C
from mezzo.utils._toolchain import Toolchain, cache_folder, find_nvcc

__all__ = ["include_paths", "library_paths", "load", "load_inline"]

File = str | os.PathLike[str]

_PACKAGE = Path(_C.__file__).parent
# An installed package carries the SDK. One that runs from a build folder lies two levels below it.
_HEADERS, _LIBRARIES = (
    (_PACKAGE / "include", _PACKAGE)
    if (_PACKAGE / "include").exists()
    else (_PACKAGE.parents[1] / "include", _PACKAGE.parents[1] / "lib")
)
_INLINE_START = """#include "mezzo/mezzo.h"
#include "mezzo/python/bindings/module_class.h"
"""


def include_paths() -> list[str]:
    """Where the headers of Mezzo, pybind11 and Python are."""
    try:
        import pybind11
    except ImportError:
        raise ImportError("building an extension needs pybind11: pip install pybind11") from None
    return [str(_HEADERS), pybind11.get_include(), sysconfig.get_path("include")]


def library_paths() -> list[str]:
    """Where libmezzo.so is."""
    return [str(_LIBRARIES)]


def _import(name: str, library: Path) -> ModuleType:
    if (known := sys.modules.get(name)) is not None:
        if getattr(known, "__file__", None) == str(library):
            return known
        raise ImportError(
            f"another module called {name} is imported already, and cannot be unloaded; "
            "choose a new name, or start Python again"
        )
    spec = importlib.util.spec_from_file_location(name, library)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    # So that pickle finds its classes.
    sys.modules[name] = module
    return module


def _toolchain(name: str, build_directory: File | None, verbose: bool) -> Toolchain:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError(f"an extension's name must be an identifier, but is {name!r}")
    return Toolchain(Path(build_directory or cache_folder()).resolve(), verbose)


def load(
    name: str,
    sources: File | Sequence[File],
    extra_cflags: Sequence[str] | None = None,
    extra_cuda_cflags: Sequence[str] | None = None,
    extra_ldflags: Sequence[str] | None = None,
    extra_include_paths: Sequence[File] | None = None,
    build_directory: File | None = None,
    verbose: bool = False,
) -> ModuleType:
    """Compiles those of `sources` that have changed, `.cu` files with nvcc, and imports the result.

    One of them has `PYBIND11_MODULE(name, ...)`, where `MEZZO_EXTENSION_NAME` may stand for `name`.
    """
    toolchain = _toolchain(name, build_directory, verbose)
    given = [sources] if isinstance(sources, str | os.PathLike) else sources
    files = [Path(source).resolve(strict=True) for source in given]
    bindings = _HEADERS / "mezzo" / "python" / "bindings"
    common = [
        f"-I{Path(path).resolve()}" for path in [*(extra_include_paths or ()), *include_paths()]
    ]
    common.append(f"-DMEZZO_EXTENSION_NAME={name}")
    cuda_flags = [*common, *(extra_cuda_cflags or ())]
    if not any(flag.startswith(("-arch", "-gencode", "--gpu-", "--gen")) for flag in cuda_flags):
        cuda_flags.append("-arch=native")
    link_flags = [f"-L{_LIBRARIES}", "-lmezzo", *(extra_ldflags or ())]
    if any(file.suffix == ".cu" for file in files):
        toolkit = find_nvcc().parents[1]
        link_flags += [f"-L{toolkit}/lib64", f"-L{toolkit}/lib", "-lcudart_static"]
    files += [bindings / "casters.cpp", bindings / "module_class.cpp"]
    flags = [*common, *(extra_cflags or ())]
    return _import(name, toolchain.library(name, files, flags, cuda_flags, link_flags))


def load_inline(
    name: str,
    cpp_sources: str | Sequence[str],
    cuda_sources: str | Sequence[str] | None = None,
    functions: str | Sequence[str] | None = None,
    extra_cflags: Sequence[str] | None = None,
    extra_cuda_cflags: Sequence[str] | None = None,
    extra_ldflags: Sequence[str] | None = None,
    extra_include_paths: Sequence[File] | None = None,
    build_directory: File | None = None,
    verbose: bool = False,
) -> ModuleType:
    """As `load`, for source text, which need not include Mezzo's headers.

    With `functions`, the module binds those; otherwise the text has its own `PYBIND11_MODULE`.
    """

    def listed(texts: str | Sequence[str]) -> list[str]:
        return [texts] if isinstance(texts, str) else list(texts)

    lines = [_INLINE_START, *listed(cpp_sources)]
    if functions is not None:
        bound = "".join(f'module.def("{function}", &{function});' for function in listed(functions))
        lines.append(f"PYBIND11_MODULE({name}, module) {{ {bound} }}")
    toolchain = _toolchain(name, build_directory, verbose)
    files = [toolchain.source_file(name, ".cpp", "\n".join(lines))]
    if cuda_sources:
        text = "\n".join(['#include "mezzo/ops/kernel.h"', *listed(cuda_sources)])
        files.append(toolchain.source_file(name, ".cu", text))
    flags = extra_cflags, extra_cuda_cflags, extra_ldflags
    return load(name, files, *flags, extra_include_paths, build_directory, verbose)
