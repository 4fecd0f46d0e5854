"""Compiling C++ and CUDA files into shared libraries, which are cached on disk."""

import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("MEZZO_CACHE_DIR") or Path.home() / ".cache/mezzo") / "extensions"


def find_nvcc() -> Path:
    homes = [f"{os.environ[name]}/bin" for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ]
    found = shutil.which("nvcc", path=os.pathsep.join([*homes, os.environ.get("PATH", "")]))
    if found is None:
        raise RuntimeError("a .cu file needs nvcc, which is not on the path or under CUDA_HOME")
    return Path(found).resolve()


class Toolchain:
    """Names each file that it makes by all that went into it, so none is ever stale."""

    def __init__(self, folder: Path, verbose: bool = False) -> None:
        self._folder, self._verbose = folder, verbose
        self._compiler = shlex.split(os.environ.get("CXX", "c++"))
        folder.mkdir(parents=True, exist_ok=True)

    def _run(self, command: list[str]) -> bytes:
        if self._verbose:
            print(shlex.join(command))
        if shutil.which(command[0]) is None:
            raise RuntimeError(f"the compiler {command[0]} was not found; install it, or set CXX")
        done = subprocess.run(command, capture_output=True)
        if done.returncode != 0:
            raise RuntimeError(f"{shlex.join(command)} failed:\n{os.fsdecode(done.stderr)}")
        return done.stdout

    def _make(self, stem: str, suffix: str, key: bytes, command: list[str]) -> Path:
        # What the preprocessor's flags do is in `key`, so extensions can share Mezzo's own files.
        flags = shlex.join(word for word in command if not word.startswith(("-D", "-I")))
        digest = hashlib.sha256(os.fsencode(flags) + key).hexdigest()[:24]
        target = self._folder / f"{stem}-{digest}{suffix}"
        if not target.exists():
            # Several ranks may build at once, so a file appears only when it is whole.
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                self._run([*command, "-o", f"{scratch}/made"])
                Path(scratch, "made").replace(target)
        return target

    def source_file(self, stem: str, suffix: str, text: str) -> Path:
        path = self._folder / f"{stem}-{hashlib.sha256(text.encode()).hexdigest()[:24]}{suffix}"
        if not path.exists():
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
                file.write(text.encode())
            Path(file.name).replace(path)
        return path

    def library(
        self,
        name: str,
        sources: Sequence[Path],
        flags: Sequence[str] = (),
        cuda_flags: Sequence[str] = (),
        link_flags: Sequence[str] = (),
    ) -> Path:
        def compile_one(source: Path) -> str:
            if source.suffix == ".cu":
                command = [str(find_nvcc()), "-Xcompiler=-fPIC,-fvisibility=hidden", *cuda_flags]
            else:
                command = [*self._compiler, "-fPIC", "-fvisibility=hidden", "-O2", *flags]
            command += ["-std=c++20", str(source)]
            # The preprocessed text covers every header, Mezzo's included.
            return str(self._make(source.stem, ".o", self._run([*command, "-E"]), [*command, "-c"]))

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            objects = list(pool.map(compile_one, sources))
        return self._make(name, ".so", b"", [*self._compiler, "-shared", *objects, *link_flags])
