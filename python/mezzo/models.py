"""Reference models, written in C++."""

from mezzo import _pretrained as _pretrained  # Completes the BERT classes.
from mezzo._bert import BertOutput as BertOutput
from mezzo._bert import HeadOutput as HeadOutput
from mezzo._bert import pack as pack
from mezzo._C.models import *
