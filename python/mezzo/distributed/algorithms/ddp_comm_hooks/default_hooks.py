"""PyTorch's names for the types in which gradients can travel."""

from mezzo import _C

bf16_compress_hook, fp16_compress_hook = _C.bfloat16, _C.float16
