"""Messages between a loader and a worker.

Each message is written to an anonymous file in memory, and only the file's descriptor crosses the
socket. So a sender never waits for its reader, a message arrives whole or not at all, and nothing
is left behind when a process is killed.
"""

import io
import mmap
import os
import pickle
import socket
import struct
from typing import IO, Any

import numpy as np

from mezzo._C import Tensor, bfloat16, values_of
from mezzo._C.functions import from_numpy

_ALIGNMENT = 64
_OFFSET = struct.Struct("q")


class _Writer(pickle.Pickler):
    """Puts the elements of tensors straight into `file`, and their places into the pickle."""

    def __init__(self, text: IO[bytes], file: IO[bytes]) -> None:
        super().__init__(text, pickle.HIGHEST_PROTOCOL)
        self._file = file

    def persistent_id(self, x: Any) -> Any:
        if type(x) is not Tensor or x.is_cuda or x.requires_grad or x.dtype is bfloat16:
            return None
        array = values_of(x)
        offset = self._file.seek(-self._file.tell() % _ALIGNMENT, os.SEEK_CUR)
        self._file.write(array.reshape(-1).data)
        return array.shape, array.dtype.str, offset


class _Reader(pickle.Unpickler):
    def __init__(self, memory: mmap.mmap, start: int, pin: bool) -> None:
        super().__init__(io.BytesIO(memory[start:]))
        self._memory, self._pin = memory, pin

    def persistent_load(self, place: Any) -> Tensor:
        shape, dtype, offset = place
        # A copy, since a batch that kept the file would hold one of the process's few descriptors.
        view = from_numpy(np.ndarray(shape, dtype, self._memory, offset))
        return view.pin_memory() if self._pin else view.clone()


def open_channel() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    for end in ends:
        end.setblocking(True)
    return ends


def send(end: socket.socket, message: Any) -> None:
    with os.fdopen(os.memfd_create("mezzo-batch"), "wb") as file:
        text = io.BytesIO()
        _Writer(text, file).dump(message)
        start = file.tell()
        file.write(text.getbuffer())
        file.flush()
        socket.send_fds(end, [_OFFSET.pack(start)], [file.fileno()])


def receive(end: socket.socket, pin: bool = False) -> Any:
    """Raises ConnectionError if the other end is closed."""
    data, descriptors, _, _ = socket.recv_fds(end, _OFFSET.size, 1)
    if not data:
        raise ConnectionResetError
    if not descriptors:
        raise OSError("a DataLoader cannot receive a batch: the process has too many open files")
    try:
        memory = mmap.mmap(descriptors[0], 0)
    finally:
        os.close(descriptors[0])
    return _Reader(memory, _OFFSET.unpack(data)[0], pin).load()
