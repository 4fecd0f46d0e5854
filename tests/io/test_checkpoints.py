import io
import json
import math
import os
import pickle
import resource
import struct
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import mezzo
from tests.support import assert_close, to_mezzo

DTYPES = ["bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


def every_kind(device="cpu"):
    """What version_1.safetensors holds. That file never changes."""
    values = mezzo.arange(6, device=device).view(2, 3)
    return {
        "tensors": {name: values.to(getattr(mezzo, name)) for name in DTYPES},
        "shapes": [values.transpose(0, 1), values[1][2], values[:0]],
        7: (None, True, False, -(2**63), 2**63, -(2**127), 'naïve\0"', (), [], {}),
        "7": [0.1, -0.0, 1.0, 1e300, 5e-324, math.inf, -math.inf, math.nan],
        "tensors.bool": values,
        "__metadata__": values,
    }


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, mezzo.Tensor):
        assert (actual.dtype, actual.device) == (expected.dtype, expected.device)
        assert_close(actual, expected, 0)
    elif isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        assert repr(actual) == repr(expected)


def saved(value):
    file = io.BytesIO()
    mezzo.save(value, file)
    return file.getvalue()


def raw_file(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(shape=(1,), offsets=(0, 4), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def structured(structure, version="1", **entries):
    metadata = {"mezzo.version": version, "mezzo.structure": structure}
    return raw_file({"__metadata__": metadata, **entries}, bytes(4 * len(entries)))


def test_round_trip(tmp_path, device):
    mezzo.save(every_kind(device), tmp_path / "a.pt")
    assert_same(mezzo.load(tmp_path / "a.pt", weights_only=True), every_kind(device))
    for where in ("cpu", mezzo.device("cpu"), {device: "cpu"}, lambda tensor, place: tensor):
        assert_same(mezzo.load(str(tmp_path / "a.pt"), map_location=where), every_kind())
    assert_same(mezzo.load(io.BytesIO(saved(every_kind())), device), every_kind(device))


def test_version_1_stays_readable():
    assert_same(mezzo.load(Path(__file__).with_name("version_1.safetensors")), every_kind())


def test_damage_to_any_tensor_or_value_is_noticed():
    whole = saved({"a": mezzo.arange(1, 9), "b": mezzo.ones(5), "step": 77777})
    end_of_header = 8 + int.from_bytes(whole[:8], "little")
    for place in (*range(end_of_header, len(whole)), whole.index(b"77777")):
        damaged = bytearray(whole)
        damaged[place] ^= 1
        with pytest.raises(RuntimeError, match=r"is damaged: .* checksum"):
            mezzo.load(io.BytesIO(damaged))


def test_the_checksum_outlasts_a_rewrite_by_the_safetensors_package(tmp_path):
    value = {"z": mezzo.ones(2), "a": mezzo.zeros(3)}
    mezzo.save(value, tmp_path / "a")
    metadata = safetensors.safe_open(tmp_path / "a", "pt").metadata()
    file = safetensors.torch.save(safetensors.torch.load(saved(value)), metadata)
    assert "mezzo.checksum" in metadata
    assert_same(mezzo.load(io.BytesIO(file)), value)


def test_a_tensor_that_changes_while_it_is_saved_is_named():
    class Meddling(io.BytesIO):
        def write(self, data):
            weight.add_(1)
            return super().write(data)

    weight = mezzo.zeros(3)
    with pytest.raises(RuntimeError, match="'weight' changed while it was being saved"):
        mezzo.save({"weight": weight}, Meddling())


def test_what_was_being_trained_still_is(device):
    x = mezzo.ones(2, device=device, requires_grad=True)
    value = [x, mezzo.nn.Parameter(x.detach()), mezzo.nn.Parameter(x.detach(), False), x * 2]
    loaded = mezzo.load(io.BytesIO(saved(value)))
    assert [type(t) for t in loaded] == [type(t) for t in value]
    assert [t.requires_grad and t.is_leaf for t in loaded] == [True, True, False, False]


def test_a_missing_gpu_means_the_cpu():
    file = structured('{"tensor":["x","cuda:99"]}', x=entry())
    assert_same(mezzo.load(io.BytesIO(file)), mezzo.zeros(1))


def test_a_map_may_call_the_first_gpu_cuda():
    file = structured('{"tensor":["x","cuda:0"]}', x=entry())
    with pytest.raises(RuntimeError, match=r"no device cuda:99|not available"):
        mezzo.load(io.BytesIO(file), {"cuda": "cuda:99"})


def test_streams_that_cannot_seek_and_take_little():
    class Trickle(io.RawIOBase):
        def __init__(self):
            self.data = io.BytesIO()

        def write(self, data):
            return self.data.write(data[:5])

        def readinto(self, buffer):
            return self.data.readinto(buffer)

    file = Trickle()
    mezzo.save([np.float32(0.5), np.int64(3), np.True_, mezzo.ones(9)], file)
    file.data.seek(0)
    assert_same(mezzo.load(file), [0.5, 3, True, mezzo.ones(9)])


def test_exchange_with_the_safetensors_package(tmp_path):
    tensors = {f"layer.{x}": (torch.rand(3, 5) * 9).to(getattr(torch, x)) for x in DTYPES}
    tensors |= {"scalar": torch.tensor(2.0), "empty": torch.zeros(0, 3)}
    mezzo.save({name: to_mezzo(x) for name, x in tensors.items()}, tmp_path / "ours")
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "ours"), tensors)
    safetensors.torch.save_file(tensors, tmp_path / "theirs", {"note": "text"})
    assert_same(mezzo.load(tmp_path / "theirs"), {x: to_mezzo(tensors[x]) for x in sorted(tensors)})
    assert len(safetensors.torch.load(saved(every_kind()))) == 13


def test_a_length_that_looks_like_a_pickle_is_read():
    assert mezzo.load(io.BytesIO(raw_file(b"{}".ljust(0x0280)))) == {}


def test_every_truncation_is_named():
    whole = saved({"x": mezzo.ones(3), "step": 1})
    for length in range(len(whole)):
        with pytest.raises(RuntimeError, match="truncated"):
            mezzo.load(io.BytesIO(whole[:length]))


MALFORMED = {
    "does not start as": b"just some words",
    "limit is 100000000": struct.pack("<Q", 2**63) + b"{}",
    "JSON is invalid": raw_file(b'{"x":'),
    "zero byte": raw_file(b"{}\0 "),
    "JSON is nested too deeply": raw_file(b'{"x":' + b"[" * 1_000_000),
    "'x' is repeated": raw_file(b'{"x":1,"x":2}'),
    "'shape' is missing": raw_file({"x": {"dtype": "F32"}}),
    "no dtype C64": raw_file({"x": entry(dtype="C64")}),
    "negative": raw_file({"x": entry([-1])}),
    "too large": raw_file({"x": entry([2**62, 0, 4], [0, 0])}),
    "at most 12 dimensions": raw_file({"x": entry([1] * 13)}, bytes(4)),
    "takes 8 bytes": raw_file({"x": entry([2])}, bytes(4)),
    "overlap": raw_file({"x": entry(), "y": entry()}, bytes(4)),
    "gap": raw_file({"x": entry(offsets=[4, 8])}, bytes(8)),
    "1 bytes follow": raw_file({"x": entry()}, bytes(5)),
    "truncated: 4398046511104 bytes": raw_file({"x": entry([2**40], [0, 2**42])}),
    "neither 0 nor 1": raw_file({"x": entry([4], dtype="BOOL")}, b"\0\1\2\0"),
    "format version 2, .* upgrade": structured("a later grammar", "2"),
    "version is 'one'": structured("1", "one"),
    "only one of": raw_file({"__metadata__": {"mezzo.version": "1"}}),
    "structure is nested too deeply": structured("[" * 66 + "]" * 66),
    "unknown tag 'call'": structured('{"call":"os.system"}'),
    "missing tensor": structured('{"tensor":["x","cpu"]}'),
    "no place for 'x'": structured("null", x=entry()),
}


@pytest.mark.parametrize("message", MALFORMED)
def test_malformed_files_are_explained(message):
    with pytest.raises(RuntimeError, match=f"^load: the file .*{message}"):
        mezzo.load(io.BytesIO(MALFORMED[message]))


def test_pickles_are_named():
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        with pytest.raises(RuntimeError, match="is a pickle"):
            mezzo.load(io.BytesIO(pickle.dumps({"step": 1}, protocol)), weights_only=False)


def test_unsupported_values_name_their_place():
    with pytest.raises(TypeError, match=r"obj\['a'\]\[1\] is of type set"):
        saved({"a": [0, {1}]})
    with pytest.raises(TypeError, match="save its state_dict"):
        saved(mezzo.nn.Linear(1, 1))
    with pytest.raises(TypeError, match=r"obj\[0\] has the key 1\.5"):
        saved([{1.5: 0}])
    with pytest.raises(ValueError, match="integer at 'n' has more than 300 digits"):
        saved({"n": 10**400})
    deep = mezzo.ones(1)
    for _ in range(64):
        deep = {0: deep}
    assert_same(mezzo.load(io.BytesIO(saved(deep))), deep)
    with pytest.raises(ValueError, match="nested more than 64 deep"):
        saved([deep])


def test_a_failed_save_leaves_the_old_file(tmp_path):
    path = tmp_path / "a.pt"
    mezzo.save("old", path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"too large.*a\.pt"):
            mezzo.save(mezzo.ones(1000), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (mezzo.load(path), list(tmp_path.iterdir())) == ("old", [path])
    with pytest.raises(FileNotFoundError):
        mezzo.load(tmp_path / "missing")
    with pytest.raises(FileNotFoundError):
        mezzo.save(1, tmp_path / "missing" / "a.pt")


def test_saving_keeps_links_and_permissions(tmp_path):
    path, link = tmp_path / "a.pt", tmp_path / "latest.pt"
    mezzo.save(1, path)
    path.chmod(0o600)
    link.symlink_to(path)
    mezzo.save(2, os.fsencode(link))
    assert (mezzo.load(path), link.is_symlink(), path.stat().st_mode & 0o777) == (2, True, 0o600)
