"""The NVIDIA libraries that Mezzo was built with, and those that it has loaded."""

from dataclasses import dataclass

from mezzo import _C

CUDA_PLUGIN = "libmezzo_cuda.so"


@dataclass
class Library:
    name: str
    built: str
    #: Empty if it does not answer, as without a driver.
    loaded: str
    path: str


def libraries_of(plugin: str) -> list[Library] | None:
    """None if the build has no such plugin. Raises if it cannot be loaded."""
    found = _C.profiler.libraries_of(plugin)
    return None if found is None else [Library(*fields) for fields in found]


def loaded_versions() -> dict[str, str]:
    return {library.name: library.loaded for library in libraries_of(CUDA_PLUGIN) or []}
