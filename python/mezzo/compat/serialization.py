"""`torch.save` and `torch.load`, which unlike Mezzo's own can take any object.

Mezzo's reader loads tensors and plain values. Nothing else is imported or called for a file, unless
the program passes `weights_only=False` or has allowed the classes in it.
"""

import collections
import contextlib
import io
import os
import pickle
import struct
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np

import mezzo
from mezzo import _C, Tensor, _serialization, nn
from mezzo._structure import map_tensors
from mezzo.compat import storage
from mezzo.compat.meta import names_meta
from mezzo.compat.surface import NAMES, member_of, provide

_PROTOCOL, _ALIGNMENT = 2, 64
# Of a zip entry: the fixed part, the sizes of zip64, and the start of the padding.
_HEADER_BYTES = 30 + 20 + 4
# How the reader words its refusal of a class or a function.
_REFUSED = "would call or import"
_HOW_TO_TRUST = (
    "If you trust the file, pass weights_only=False, or allow its classes with "
    "torch.serialization.add_safe_globals"
)
_PUBLIC = ("torch", "torch.serialization")
_LEGACY_START = pickle.dumps(0x1950A86A20F9469CFC6C, _PROTOCOL)
_STORAGES = {
    "DoubleStorage": _C.float64, "FloatStorage": _C.float32, "HalfStorage": _C.float16,
    "BFloat16Storage": _C.bfloat16, "LongStorage": _C.int64, "IntStorage": _C.int32,
    "ShortStorage": _C.int16, "CharStorage": _C.int8, "ByteStorage": _C.uint8,
    "BoolStorage": _C.bool,
}  # fmt: skip
_STORAGE_OF = {
    dtype: member_of("torch")(type(name, (), {"dtype": dtype, "__module__": "torch"}))
    for name, dtype in _STORAGES.items()
}
provide("torch.serialization", DEFAULT_PROTOCOL=_PROTOCOL)


def _named_in(module: str) -> Callable[[Any], Any]:
    """For the functions that a pickle refers to by PyTorch's names."""

    def add(function: Any) -> Any:
        function.__module__ = module
        return member_of(module)(function)

    return add


@_named_in("torch._utils")
def _rebuild_tensor_v2(
    elements: Tensor, offset: int, size: Any, stride: Any, requires_grad: bool = False, *rest: Any
) -> Tensor:
    return elements.as_strided(size, stride, offset).detach().requires_grad_(requires_grad)


@_named_in("torch._utils")
def _rebuild_parameter(data: Tensor, requires_grad: bool, hooks: Any) -> Tensor:
    return nn.Parameter(data, requires_grad)


@_named_in("torch._utils")
def _rebuild_parameter_with_state(data: Tensor, needs_grad: bool, hooks: Any, state: Any) -> Tensor:
    vars(parameter := nn.Parameter(data, needs_grad)).update(state)
    return parameter


@_named_in("torch._tensor")
def _rebuild_from_type_v2(func: Any, new_type: type[Tensor], args: Any, state: Any) -> Tensor:
    made: Tensor = func(*args).as_subclass(new_type)
    vars(made).update(state)
    return made


provide("torch._utils", _rebuild_tensor=_rebuild_tensor_v2)
provide("torch._tensor", Tensor=Tensor)


class _Stored(collections.namedtuple("_Stored", "key elements")):
    """Stands for a storage in a pickle."""


class _Pickler(pickle._Pickler):
    """Python's own, as only that lets Mezzo's classes be written under PyTorch's names."""

    write: Callable[[bytes], object]

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, _PROTOCOL)
        self.storages: dict[Any, _Stored] = {}

    def save_global(self, obj: Any, name: str | None = None) -> None:
        if obj is Tensor or obj is mezzo.Size or obj is _C.device or isinstance(obj, _C.dtype):
            self.write(pickle.GLOBAL + f"torch\n{name}\n".encode())
        else:
            super().save_global(obj, name)  # type: ignore[misc]

    def persistent_id(self, obj: Any) -> Any:
        if not isinstance(obj, _Stored):
            return None
        x = obj.elements
        return "storage", _STORAGE_OF[x.dtype], obj.key, str(x.device), x.numel()

    def reducer_override(self, x: Any) -> Any:
        if x is Tensor or x is mezzo.Size or x is _C.device:
            return x.__name__
        if not isinstance(x, Tensor):
            return NotImplemented
        hooks: Any = collections.OrderedDict()
        if isinstance(x, nn.Parameter):
            if vars(x):
                return _rebuild_parameter_with_state, (x.detach(), x.requires_grad, hooks, vars(x))
            return _rebuild_parameter, (x.detach(), x.requires_grad, hooks)
        plain = Tensor.detach(x)
        # Asking for its address would undo a weight's channels-last layout.
        if _C.stored_strides(plain) != plain.stride():
            plain = plain.clone()
        memory = storage.untyped_storage(plain)
        fresh = _Stored(str(len(self.storages)), memory.elements())
        stored = self.storages.setdefault((memory.data_ptr(), memory.nbytes(), x.dtype), fresh)
        layout = plain.storage_offset(), tuple(plain.shape), plain.stride()
        fields = stored, *layout, x.requires_grad, hooks
        if type(x) is Tensor and not vars(x):
            return _rebuild_tensor_v2, fields
        return _rebuild_from_type_v2, (_rebuild_tensor_v2, type(x), fields, vars(x))


def _write_archive(obj: object, file: IO[bytes]) -> None:
    pickler = _Pickler(text := io.BytesIO())
    pickler.dump(obj)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", text.getvalue())
        archive.writestr("archive/byteorder", "little")
        for key, elements in pickler.storages.values():
            data = elements.to("cpu", copy=True).view(_C.uint8).numpy()
            entry = zipfile.ZipInfo(f"archive/data/{key}")
            # PyTorch maps the file with `mmap=True`, and then needs its data to be aligned.
            header = archive.start_dir + _HEADER_BYTES + len(entry.filename)
            padding = -header % _ALIGNMENT
            entry.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
            with archive.open(entry, "w", force_zip64=True) as target:
                target.write(data.data)
        archive.writestr("archive/version", "3\n")


@member_of(*_PUBLIC)
def save(
    obj: object,
    f: Any,
    pickle_module: Any = pickle,
    pickle_protocol: int = _PROTOCOL,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Writes PyTorch's zip format. After any failure, the file that was at the path is whole."""
    if (path := _serialization._path_of(f, "write")) is None:
        return _write_archive(obj, f)
    target = Path(os.fsdecode(path)).resolve()
    if target.exists() and not target.is_file():  # A device or a pipe must not be replaced.
        with target.open("wb") as file:
            return _write_archive(obj, file)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        with (partial := Path(folder) / target.name).open("wb") as file:
            _write_archive(obj, file)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    return None


_allowed: list[Any] = []


@member_of("torch.serialization")
def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    _allowed.extend(safe_globals)


@member_of("torch.serialization")
@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    add_safe_globals(added := list(safe_globals))
    try:
        yield
    finally:
        for entry in added:
            _allowed.remove(entry)


provide("torch.serialization", clear_safe_globals=_allowed.clear, get_safe_globals=_allowed.copy)


def _allowed_by_name() -> dict[str, Any]:
    """What only builds a value, and what the program has allowed."""
    helpers = NAMES["torch._utils"].items()
    table = {f"torch._utils.{name}": x for name, x in helpers if name.startswith("_rebuild")}
    table |= {f"torch.{x.__name__}": x for x in (*_STORAGE_OF.values(), mezzo.Size, Tensor)}
    table |= {str(dtype): dtype for dtype in _STORAGE_OF}
    table |= {"torch.device": _C.device, "__builtin__.set": set, "_codecs.encode": str.encode}
    for entry in (
        collections.OrderedDict,
        collections.Counter,
        set,
        _rebuild_from_type_v2,
        *_allowed,
    ):
        value, name = entry if isinstance(entry, tuple) else (entry, None)
        name = name or f"{value.__module__}.{value.__qualname__}"
        table[name] = table[name.replace("mezzo.", "torch.", 1)] = value
    return table


class _Unpickler(pickle._Unpickler):
    stack: list[Any]

    def __init__(self, file: IO[bytes], fetch: Any, allowed: Any, **options: Any) -> None:
        options.setdefault("encoding", "utf-8")
        super().__init__(file, **options)
        self._fetch, self._allowed = fetch, allowed

    def persistent_load(self, pid: Any) -> Any:
        """The legacy format has a module's class here too, with its source."""
        return pid[1] if pid[0] == "module" else self._fetch(pid[1].dtype, *pid[2:5])

    def find_class(self, module: str, name: str) -> Any:
        if self._allowed is None:
            return super().find_class(module, name)
        if (full := f"{module}.{name}") not in self._allowed:
            raise pickle.UnpicklingError(f"the file would call or import {full}. {_HOW_TO_TRUST}")
        return self._allowed[full]

    def _build(self) -> None:
        if any(self.stack[-2] is value for value in (self._allowed or {}).values()):
            raise pickle.UnpicklingError("the file tries to change a class or a function")
        super().load_build()  # type: ignore[misc]

    dispatch: ClassVar[Any] = pickle._Unpickler.dispatch | {pickle.BUILD[0]: _build}


def _unpickle(file: IO[bytes], map_location: Any, allowed: Any, options: dict[str, Any]) -> Any:
    place, storages = _serialization._placement(map_location), {}
    is_legacy = _starts_with(file, _LEGACY_START)

    def read(source: IO[bytes], dtype: _C.dtype, count: int) -> Tensor:
        if len(data := source.read(count * dtype.itemsize)) != count * dtype.itemsize:
            raise pickle.UnpicklingError("the file ends inside a tensor")
        return mezzo.tensor(np.frombuffer(data, np.uint8)).view(dtype)

    def placed(x: Tensor, saved_on: str) -> Tensor:
        if (moved := place(x, saved_on)) is not None:
            return moved
        is_here = saved_on.startswith("cuda:") and int(saved_on[5:]) < mezzo.cuda.device_count()
        return x.to(saved_on) if is_here else x

    def fetch(dtype: _C.dtype, key: str, saved_on: str, count: int) -> Tensor:
        if key not in storages:
            if is_legacy:  # Its values follow the pickle.
                storages[key] = placed(mezzo.empty(count, dtype=dtype), saved_on)
            else:
                with archive.open(f"{folder}/data/{key}") as entry:
                    storages[key] = placed(read(entry, dtype, count), saved_on)
        return storages[key]

    def next_value(source: IO[bytes]) -> Any:
        return _Unpickler(source, fetch, allowed, **options).load()

    if is_legacy:
        *_, value, keys = (next_value(file) for _ in range(5))
        for x in map(storages.__getitem__, keys):
            file.read(8)
            x.copy_(read(file, x.dtype, x.numel()))
        return value
    with zipfile.ZipFile(file) as archive:
        folder, _, _ = archive.namelist()[0].partition("/")
        if f"{folder}/constants.pkl" in archive.namelist():
            raise NotImplementedError("load: Mezzo does not support TorchScript archives")
        return next_value(io.BytesIO(archive.read(f"{folder}/data.pkl")))


@_named_in("torch.storage")
def _load_from_bytes(data: bytes) -> Any:
    """The storage of a tensor that went through Python's own `pickle`."""
    return _unpickle(io.BytesIO(data), None, _allowed_by_name(), {})


def _starts_with(file: IO[bytes], *starts: bytes) -> bool:
    position, head = file.tell(), file.read(len(_LEGACY_START))
    file.seek(position)
    return head.startswith(starts)


@member_of(*_PUBLIC)
def load(
    f: Any,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    if names_meta(map_location):
        loaded = load(f, "cpu", weights_only=weights_only, **pickle_load_args)
        if isinstance(loaded, nn.Module):
            return loaded.to("meta")
        return map_tensors(lambda x: x.to("meta"), loaded)
    path = _serialization._path_of(f, "read")
    if path is None and not f.seekable():
        f = io.BytesIO(f.read())
    with Path(os.fsdecode(path)).open("rb") if path else contextlib.nullcontext(f) as file:
        start, is_pickle = file.tell(), _starts_with(file, b"PK\3\4", _LEGACY_START)
        if is_pickle and weights_only is False:
            return _unpickle(file, map_location, None, pickle_load_args)
        try:
            return mezzo.load(f, map_location)
        except (RuntimeError, ValueError) as error:
            if not is_pickle or _REFUSED not in str(error):
                raise
            if not _allowed:
                raise pickle.UnpicklingError(f"{error}. {_HOW_TO_TRUST}") from None
            file.seek(start)
            return _unpickle(file, map_location, _allowed_by_name(), pickle_load_args)
