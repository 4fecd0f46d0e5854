"""Where PyTorch programs often import these from."""

from mezzo._C.nn import Parameter as Parameter
from mezzo.nn.module import Buffer as Buffer
