"""The files of `torch.save`, in both directions."""

import argparse
import collections
import io
import pickle
import tarfile
import warnings
import zipfile

import numpy as np
import pytest
import torch

import mezzo
from tests.io.test_checkpoints import DTYPES, assert_same, every_kind
from tests.support import assert_close, to_mezzo

FORMS = pytest.mark.parametrize(
    "form",
    [
        {"_use_new_zipfile_serialization": zipped, "pickle_protocol": protocol}
        for zipped in (True, False)
        for protocol in (2, 5)
    ],
    ids=["zip", "zip-5", "legacy", "legacy-5"],
)


def by_torch(value, **form):
    file = io.BytesIO()
    torch.save(value, file, **form)
    return file.getvalue()


def load(data, *arguments):
    return mezzo.load(io.BytesIO(data), *arguments)


def zipped(entries, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of a name that is there twice.
        for name, contents in entries:
            archive.writestr(f"any/{name}", contents)
    return file.getvalue()


def of_pickle(opcodes):
    return zipped([("data.pkl", b"\x80\2" + opcodes + b"."), ("data/0", bytes(16))])


def tensor_opcodes(shape, strides, offset=0, count=4, kind="Float", device="cpu"):
    def plain(*values):
        return b"".join(pickle.dumps(value, 2)[2:-1] for value in values)

    storage = b"(%bctorch\n%bStorage\n%btQ" % (
        plain("storage"),
        kind.encode(),
        plain("0", device, count),
    )
    rest = plain(offset, shape, strides, False, {})
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + rest + b"tR"


@FORMS
def test_tensors_keep_their_values_strides_and_sharing(form, device):
    base = torch.arange(24.0).view(2, 3, 4)
    tensors = [(torch.rand(3, 5) * 2).to(getattr(torch, name)) for name in DTYPES]
    tensors += [base, base.permute(2, 0, 1)[1:, :, ::2], base[1, 2, 3], base[0, 0].expand(5, 4)]
    tensors += [torch.zeros(0, 3), torch.rand(9000)]
    loaded = load(by_torch(tensors, **form), device)
    for ours, theirs in zip(loaded, tensors, strict=True):
        assert_same(ours, to_mezzo(theirs, device))
        assert ours.stride() == theirs.stride()
    loaded[8].add_(1)
    assert loaded[10].item() == 24


@FORMS
def test_training_carries_on_from_pytorchs_checkpoint(form, tmp_path):
    def make(library):
        model = library.nn.Sequential(library.nn.Linear(3, 4), library.nn.LayerNorm(4))
        return model, library.optim.AdamW(model.parameters(), 0.1)

    def step(model, optimizer, x):
        optimizer.zero_grad()
        (model(x) ** 3).sum().backward()
        optimizer.step()

    theirs, ours, x = make(torch), make(mezzo), torch.randn(5, 3)
    step(*theirs, x)
    torch.save([part.state_dict() for part in theirs], tmp_path / "a.pt", **form)
    for part, state in zip(ours, mezzo.load(tmp_path / "a.pt"), strict=True):
        part.load_state_dict(state)
    step(*theirs, x)
    step(*ours, to_mezzo(x))
    assert_close(ours[0](to_mezzo(x)), theirs[0](x), 1e-4)


@FORMS
def test_plain_values_and_arrays(form):
    plain = [
        *(None, True, 255, 256, -1, 2**31, -(2**63), 2**63, -(2**200), 0.1, "é" * 300, 1 + 2j),
        *(b"", bytes(range(256)), bytearray(b"\xff"), {1, 2}, frozenset("a"), (), (1, 2, 3, 4)),
        {(1, 2): 3, None: 4, 0.5: 5},
        collections.Counter([3, 3, 9]),
        argparse.Namespace(),
        argparse.Namespace(lr=0.1, sizes=[1, 2]),
        *(np.float64(0.5), np.int8(-3), np.True_, np.str_(""), np.dtype("f2")),
    ]
    grid = np.arange(6).reshape(2, 3)
    arrays = [grid, grid.T, grid.astype(">f4"), grid[:0], np.array(["a", "bé"]), np.array(1j)]
    torchs = [torch.Size([2, 3]), torch.bfloat16, torch.device("cuda", 1), torch.device("cpu")]
    loaded = load(by_torch([plain, arrays, torchs], **form))
    assert [(type(x), x) for x in loaded[0]] == [(type(x), x) for x in plain]
    for ours, theirs in zip(loaded[1], arrays, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
        assert ours.flags.writeable
    assert loaded[2] == [(2, 3), mezzo.bfloat16, mezzo.device("cuda:1"), mezzo.device("cpu")]


@FORMS
def test_parameters_stay_parameters_and_ties_stay(form):
    weight, frozen = torch.nn.Parameter(torch.ones(2)), torch.nn.Parameter(torch.ones(2), False)
    frozen.note = (tagged := torch.ones(2, requires_grad=True)).note = "an attribute"
    loaded = load(by_torch([weight, weight, frozen, tagged], **form))
    assert [isinstance(x, mezzo.nn.Parameter) for x in loaded] == [True, True, True, False]
    assert [x.requires_grad for x in loaded] == [True, True, False, True]
    assert loaded[0] is loaded[1]


def test_old_files_follow_each_other_in_a_stream():
    parts = (by_torch(torch.tensor(n), _use_new_zipfile_serialization=False) for n in (1, 2))
    file = io.BytesIO(b"".join(parts))
    assert [mezzo.load(file).item() for _ in range(2)] == [1, 2]


@FORMS
def test_a_state_dict_keeps_the_versions_of_its_modules(form):
    state = torch.nn.Sequential(torch.nn.BatchNorm1d(2)).state_dict()
    state.keys_too = "another attribute"
    loaded = load(by_torch({"model": state, "bare": collections.OrderedDict({(1, 2): 3})}, **form))
    assert [type(x) for x in (loaded, *loaded.values())] == [dict, *[collections.OrderedDict] * 2]
    assert vars(loaded["model"]) == {"_metadata": {"": {"version": 1}, "0": {"version": 2}}}
    assert vars(loaded["bare"]) == {} and loaded["bare"] == {(1, 2): 3}

    mezzo.save(loaded["model"], file := io.BytesIO(), format="torch")
    again = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert list(again) == list(state) and again._metadata == state._metadata


def test_metadata_that_contains_its_dictionary_is_refused():
    state = collections.OrderedDict()
    state._metadata = state
    with pytest.raises(RuntimeError, match="contains itself"):
        load(by_torch(state))


def test_what_python_2_wrote():
    pairs = b"ccollections\nOrderedDict\n]]" + b"(U\1aI4294967296\ne" + b"a\x85R"
    assert load(of_pickle(pairs)) == {"a": 2**32}
    text = b"c__builtin__\nbytearray\nX\2\0\0\0\xc3\xa9U\7latin-1\x86R"
    assert load(of_pickle(text)) == b"\xe9"


@pytest.mark.parametrize("saved_on", ["cuda:99", "mps"])
def test_a_missing_device_means_the_cpu(saved_on):
    assert_same(load(of_pickle(tensor_opcodes((4,), (1,), device=saved_on))), mezzo.zeros(4))


def test_a_file_without_checksums():
    torch.serialization.set_crc32_options(False)
    try:
        assert load(by_torch(torch.ones(2))).tolist() == [1, 1]
    finally:
        torch.serialization.set_crc32_options(True)


@FORMS
def test_a_pickle_that_would_call_a_function_is_refused(form, tmp_path):
    class Creates:
        def __reduce__(self):
            return open, (str(tmp_path / "created"), "w")

    for value, name in [
        (Creates(), r"\w+\.open"),
        (torch.nn.Linear(1, 1), r"torch\.nn\.\S+Linear"),
    ]:
        data = by_torch({"weight": torch.ones(1), "other": value}, **form)
        with pytest.raises(RuntimeError, match=f"would call or import {name}"):
            mezzo.load(io.BytesIO(data), weights_only=False)
    assert not (tmp_path / "created").exists()


def doubled(value, times):
    for _ in range(times):
        value = [value, value]
    return value


def tar_archive():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("sys_info"))
    return file.getvalue()


REFUSED = {
    "contains itself": of_pickle(b"]q\0h\0a"),
    "more than 64 deep": of_pickle(b"N" + b"\x85" * 100_000),
    "too many values": by_torch(doubled(0, 60)),
    "too many bytes": by_torch(doubled("x" * 5000, 13)),
    "4294967295 bytes are needed": of_pickle(b"X\xff\xff\xff\xff"),
    "more than 300 digits": by_torch(10**400),
    "opcode 105": of_pickle(b"(ibuiltins\nprint\n"),
    "pickle is malformed": of_pickle(tensor_opcodes((4,), (1,)) + b"K\0K\0s"),
    "not in the form": of_pickle(b"cbuiltins\nbytearray\nJ\xff\xff\xff\x7f\x85R"),
    "reaches beyond": of_pickle(tensor_opcodes((2, 2), (2, 1), offset=1)),
    "beyond its storage": of_pickle(tensor_opcodes((5,), (2**62,))),
    "is negative": of_pickle(tensor_opcodes((2,), (-1,), offset=1)),
    "too large": of_pickle(tensor_opcodes((2**62, 0, 4), (0, 0, 0))),
    "too often": of_pickle(tensor_opcodes((2**40,), (0,))),
    "needs 4398046511104 bytes": of_pickle(tensor_opcodes((1,), (1,), count=2**40)),
    "two dtypes": of_pickle(tensor_opcodes((), ()) + tensor_opcodes((), (), kind="Int") + b"\x86"),
    "Mezzo lacks .torch.ComplexFloat": by_torch(torch.ones(1, dtype=torch.complex64)),
    "Mezzo lacks .*sparse": by_torch(torch.ones(1).to_sparse()),
    "negated view": by_torch(torch._neg_view(torch.ones(1))),
    "array of 'O8'": by_torch(np.array([None])),
    "does not match its checksum": by_torch(torch.full((1,), 0x41414141)).replace(b"AAAA", b"AAAB"),
    "compressed": zipped([("data.pkl", b"N.")], zipfile.ZIP_DEFLATED),
    "twice": zipped([("data.pkl", b"N.")] * 2),
    "big-endian": zipped([("data.pkl", b"N."), ("byteorder", b"big")]),
    "TorchScript": zipped([("data.pkl", b"N."), ("constants.pkl", b").")]),
    "something else": zipped([("x.npy", b"")]),
    "tar archive": tar_archive(),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_refused_is_explained(message):
    with pytest.raises(RuntimeError, match=f"^load: the file .*{message}"):
        load(REFUSED[message])


@pytest.mark.parametrize("is_zip", [True, False])
def test_every_truncation_is_refused(is_zip):
    whole = by_torch({"x": torch.ones(3)}, _use_new_zipfile_serialization=is_zip)
    for length in range(16, len(whole)):
        with pytest.raises(RuntimeError, match="truncated"):
            load(whole[:length])


@pytest.mark.parametrize("mmap", [False, True])
def test_pytorch_reads_what_is_saved_for_it(mmap, device, tmp_path):
    def converted(value):
        if isinstance(value, dict):
            return {key: converted(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(converted, value))
        return to_mezzo(value) if isinstance(value, torch.Tensor) else value

    path, weight = tmp_path / "a.pt", mezzo.nn.Parameter(mezzo.ones(2, device=device))
    mezzo.save([every_kind(device), weight, weight.detach(), 10**299], path, format="torch")
    value, parameter, tied, number = torch.load(path, "cpu", weights_only=True, mmap=mmap)
    assert_same([converted(value), number], [every_kind(), 10**299])
    assert isinstance(parameter, torch.nn.Parameter) and parameter.requires_grad
    assert parameter.data_ptr() == tied.data_ptr() and not tied.requires_grad
    assert zipfile.ZipFile(path).testzip() is None
    assert_same(mezzo.load(path)[0], every_kind(device))
