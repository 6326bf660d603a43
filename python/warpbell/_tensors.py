"""Checks of tensors, and their descriptions for the library. A card cannot check an address, so nothing unchecked
may reach it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

Span = tuple[int, int]
"""A tensor's address and bytes: a ``warpbell_tensor``."""

ABSENT: Span = (0, 0)

_DENSE = torch.strided

BF16 = (torch.bfloat16,)
FLOAT32 = (torch.float32,)
INT32 = (torch.int32,)
INT64 = (torch.int64,)
INDICES = (torch.int64, torch.int32)


class Form(NamedTuple):
    """What `Core.allocator` takes to make a tensor."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def dense(cls, dtype: torch.dtype, *shape: int) -> "Form":
        return cls(shape, tuple(math.prod(shape[i + 1 :]) for i in range(len(shape))), dtype)


def span(tensor: torch.Tensor | None) -> Span:
    """Describes a dense tensor that needs no check, such as one that was just allocated."""
    return ABSENT if tensor is None else (tensor.data_ptr(), tensor.nbytes)


def length(name: str, tensor: torch.Tensor) -> int:
    """The first dimension of what must be a tensor that has one."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if not (shape := tensor.shape):
        raise ValueError(f"{name} must have a row for each token, but is a scalar")
    return shape[0]


def check(
    name: str, tensor: torch.Tensor, dtypes: Sequence[torch.dtype], shape: tuple[int, ...], device: torch.device
) -> None:
    """Raises TypeError or ValueError unless a tensor is as described. It may have any strides."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.dtype not in dtypes:
        raise TypeError(f"{name} must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}")
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}, not {list(tensor.shape)}")
    if tensor.device != device:
        raise ValueError(f"{name} must be on {device}, the group's device, not on {tensor.device}")
    if tensor.layout is not _DENSE:
        raise ValueError(f"{name} must be dense, not {tensor.layout}")


def checked(
    name: str, tensor: torch.Tensor, dtypes: Sequence[torch.dtype], shape: tuple[int, ...], device: torch.device
) -> Span:
    """Describes a tensor that passes `check` and is contiguous."""
    check(name, tensor, dtypes, shape, device)
    if not tensor.is_contiguous():
        raise ValueError(f"{name} must be contiguous: call contiguous() on it")
    return tensor.data_ptr(), tensor.nbytes


def optional(
    name: str, tensor: torch.Tensor | None, dtypes: Sequence[torch.dtype], shape: tuple[int, ...], device: torch.device
) -> Span:
    """`checked` for a tensor that may be None."""
    return ABSENT if tensor is None else checked(name, tensor, dtypes, shape, device)


def strided(words: torch.Tensor | None) -> tuple[Span, int, int]:
    """Describes a matrix of 4-byte words with any strides but 0: a ``warpbell_scales``."""
    if words is None or words.is_contiguous():
        return span(words), 0, 0
    rows, columns = words.shape
    # A dimension of one element can have any stride.
    row_stride = words.stride(0) if rows > 1 else 1
    word_stride = words.stride(1) if columns > 1 else 1
    if not row_stride or not word_stride:
        raise ValueError("scales must have no stride of 0: call contiguous() on them")
    extent = (rows - 1) * row_stride + (columns - 1) * word_stride + 1
    return (words.data_ptr(), 4 * extent), row_stride, word_stride
