"""The classes of `mezzo.nn`, in the files in which PyTorch has them."""

from typing import TYPE_CHECKING

from mezzo.nn.modules.activation import *
from mezzo.nn.modules.batchnorm import *
from mezzo.nn.modules.channelshuffle import *
from mezzo.nn.modules.container import *
from mezzo.nn.modules.conv import *
from mezzo.nn.modules.distance import *
from mezzo.nn.modules.dropout import *
from mezzo.nn.modules.flatten import *
from mezzo.nn.modules.fold import *
from mezzo.nn.modules.instancenorm import *
from mezzo.nn.modules.lazy import *
from mezzo.nn.modules.linear import *
from mezzo.nn.modules.loss import *
from mezzo.nn.modules.module import Module as Module
from mezzo.nn.modules.normalization import *
from mezzo.nn.modules.padding import *
from mezzo.nn.modules.pixelshuffle import *
from mezzo.nn.modules.pooling import *
from mezzo.nn.modules.quantizer import *
from mezzo.nn.modules.rnn import *
from mezzo.nn.modules.sparse import *
from mezzo.nn.modules.transformer import *
from mezzo.nn.modules.upsampling import *

if not TYPE_CHECKING:
    # The classes alone, since the name of a file here would hide `nn.utils`.
    __all__ = [name for name, value in globals().items() if isinstance(value, type)]
