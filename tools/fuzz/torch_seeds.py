"""Writes small files of `torch.save` into a folder, for the fuzzer to start from."""

import argparse
import collections
import sys
from pathlib import Path

import numpy as np
import torch

base = torch.arange(6.0).view(2, 3)
values = {
    "views": collections.OrderedDict(a=base, b=base.t()[1:], c=torch.ones(1).bool().expand(3)),
    "state": torch.nn.BatchNorm1d(1).state_dict(),
    "parameter": [
        torch.nn.Parameter(base.half()),
        torch.Size([2]),
        torch.device("cpu"),
        base.dtype,
    ],
    "plain": [None, True, -(2**70), 0.5, "é", (1,), {2: {3}}, b"\xff", collections.Counter("aab")],
    "numpy": argparse.Namespace(array=np.ones((2, 1), "f4"), scalar=np.int64(3)),
}
# Otherwise nearly every change to an archive would be refused at once.
torch.serialization.set_crc32_options(False)
for name, value in values.items():
    for is_zip, protocol in [(True, 2), (False, 2), (False, 5)]:
        path = Path(sys.argv[1]) / f"{name}-{is_zip}-{protocol}"
        torch.save(value, path, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
