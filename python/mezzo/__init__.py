"""Mezzo: deep learning with native mixed precision, under PyTorch's names."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from mezzo import _absent
from mezzo import _in_place as _in_place  # These two complete the Tensor class.
from mezzo import _tensor as _tensor
from mezzo import amp as amp
from mezzo import autograd as autograd
from mezzo import backends as backends
from mezzo import cuda as cuda
from mezzo import distributed as distributed
from mezzo import distributions as distributions
from mezzo import kernels as kernels
from mezzo import linalg as linalg
from mezzo import models as models
from mezzo import nn as nn
from mezzo import onnx as onnx
from mezzo import optim as optim
from mezzo import profiler as profiler
from mezzo import random as random
from mezzo import special as special
from mezzo import utils as utils
from mezzo._C import Generator as Generator
from mezzo._C import OutOfMemoryError as OutOfMemoryError
from mezzo._C import Tensor as Tensor
from mezzo._C import device as device
from mezzo._C import dtype as dtype
from mezzo._C.functions import *
from mezzo._capture import auto_capture as auto_capture
from mezzo._capture import capture as capture
from mezzo._capture import compile as compile
from mezzo._creation import *
from mezzo._dtypes import *
from mezzo._exchange import *
from mezzo._functions import *
from mezzo._grad_mode import *
from mezzo._pointwise import *
from mezzo._products import *
from mezzo._serialization import *
from mezzo._shapes import *
from mezzo._statistics import *
from mezzo._support import Size as Size
from mezzo._synonyms import *
from mezzo._windows import *
from mezzo.amp import GradScaler as GradScaler
from mezzo.amp import autocast as autocast
from mezzo.amp import get_autocast_dtype as get_autocast_dtype
from mezzo.amp import is_autocast_enabled as is_autocast_enabled
from mezzo.autograd import profiler as _older_profiler  # noqa: F401  # It needs `nn` to be loaded.
from mezzo.backends import get_float32_matmul_precision as get_float32_matmul_precision
from mezzo.backends import set_float32_matmul_precision as set_float32_matmul_precision

if not _TYPE_CHECKING:
    __getattr__ = _absent.explain_absence(__name__)
    _absent.explain_in(
        autograd, cuda, distributions, linalg, nn, nn.functional, nn.utils, optim, special, utils
    )
    Tensor.__getattr__ = _absent.refuse_member  # type: ignore[attr-defined]

__version__ = "0.1.0"
