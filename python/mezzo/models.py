"""Reference models, written in C++."""

from mezzo._C.models import *
