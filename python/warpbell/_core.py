"""A buffer of the library, with what its two modes share. The calls themselves are in _normal and _low_latency.

This is the thin layer under the package's own API and under ``warpbell.deep_ep``. It checks tensors, allocates outputs
and makes one call of the library for each operation, on the device's current stream. It knows nothing of autograd. Any
thread may call, for the library locks each buffer.
"""

import ctypes
import gc
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from . import _abi, _config, _library, _tensors
from ._config import Config, Format, Scaling
from ._errors import ConfigError, Error
from ._group import Group
from ._registered import Registered

Allocator = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]
_empty_on_current_card: Allocator = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]


class RowSize(NamedTuple):
    """A format with a scaling, as the library numbers them, and the size of such a row."""

    format: int
    scaling: int
    elements: int
    scale_words: int


class Core:
    """Compiles the kernels and connects the ranks. It is collective. The group keeps it until one of them is closed."""

    def __init__(self, group: Group, config: Config) -> None:
        if not group._id:
            raise Error("the group is closed")
        made = ctypes.c_uint64()
        group._call_aside("buffer_create", group._id, _config.to_abi(config), made)
        self.id = made.value
        self.group = group
        self.config = config
        self.device = group.device
        self.local_experts = config.experts // group.size
        self.registered = Registered(self.id, self.device)
        group._closers.append(self.close)

        info = _library.sized(_abi.BufferInfo)
        _library.call("buffer_describe", self.id, info)
        self.sms: int = info.sms
        self.engine: str = info.engine.decode()
        self.batch_bytes: int = info.batch_bytes
        self._row_sizes: dict[tuple[Format, Scaling], RowSize] = {}

        # The ids of handles and batches that were collected. The next call releases one, so finalizers need not call.
        self.dead_handles: list[int] = []
        self.dead_batches: list[int] = []
        #: What each call in flight uses, by its batch's id.
        self.in_flight: dict[int, object] = {}

        #: What low-latency dispatch has worked out, by format and scaling.
        self.low_plans: dict[tuple[Format, Scaling], Any] = {}

        self.on_card = self.device.type == "cuda"
        self._index = self.device.index
        #: Calls a function of the library that queues work. The emulator does that work before it returns.
        self.queue: Callable[..., Any] = _library.call if self.on_card else group._call_aside

    def stream(self) -> int:
        """The device's current stream, as the library takes it."""
        # The public torch.cuda.current_stream takes microseconds. Code that torch.compile generates calls this too.
        return torch._C._cuda_getCurrentRawStream(self._index) if self.on_card else 0

    def allocator(self) -> Allocator:
        """A function that makes an uninitialised tensor on the device."""
        # This too is what torch.compile uses. It takes less than half the time of torch.empty, but no device.
        if self.on_card and torch._C._cuda_getDevice() == self._index:
            return _empty_on_current_card
        return self._empty

    def _empty(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty_strided(shape, strides, dtype=dtype, device=self.device)

    def row_size(self, format: Format, scaling: Scaling = "plain") -> RowSize:
        """Raises ValueError for a format that the buffer does not carry."""
        if size := self._row_sizes.get((format, scaling)):
            return size
        if format != "bf16" and format not in self.config.formats:
            raise ValueError(f"the format must be 'bf16' or one of Config.formats, {self.config.formats}: {format!r}")
        if scaling not in _config.SCALINGS or (scaling != "plain" and format != "fp8"):
            raise ValueError(f"the scaling must be 'plain', or with 'fp8' one of {list(_config.SCALINGS)}: {scaling!r}")
        codes = _config.FORMATS[format], _config.SCALINGS[scaling]
        row_bytes = ctypes.c_int64()
        words = _library.number("row_size", self.id, *codes, row_bytes)
        size = RowSize(*codes, row_bytes.value // _config.ROW_DTYPES[format][0].itemsize, words)
        self._row_sizes[format, scaling] = size
        return size

    def poll(self) -> None:
        """Raises, without waiting, for a lost rank or for the first refusal that has not been raised."""
        _library.call("poll", self.id)

    def wait(self) -> None:
        """Waits for the buffer's calls and for the current stream, and then polls."""
        _library.wait_in_slices(lambda ms: _library.call("wait", self.id, self.stream(), ms))

    def mask(self, rank: int) -> None:
        """Queues the masking of a rank that is known to be lost. Masks need ``Config.mask_after``."""
        self.queue("mask", self.id, self.stream(), rank)

    def copy_mask(self, out: torch.Tensor) -> None:
        """Queues a copy of the mask to int32 [ranks], with 1 for each rank that is masked."""
        span = _tensors.checked("out", out, _tensors.INT32, (self.group.size,), self.device)
        self.queue("copy_mask", self.id, self.stream(), _abi.Tensor(*span))

    def unmask(self) -> None:
        """Clears every mask. It is collective, also for masked ranks, and waits for the device."""
        self._synchronize()
        self.group._call_aside("unmask", self.id)

    def close(self) -> None:
        """Frees the buffer. It is collective, waits for the device, and may be called again.

        While tensors in registered memory are alive it raises ConfigError, and the buffer stays open.
        """
        if self.close not in self.group._closers:
            return
        self._synchronize()
        if self.config.registered_bytes:
            gc.collect()
            self.registered.give_back()
        stays_open = False
        try:
            self.group._call_aside("buffer_close", self.id)
        except ConfigError:
            stays_open = True
            raise
        finally:
            if not stays_open:
                self.group._closers.remove(self.close)
                self.in_flight.clear()

    def _synchronize(self) -> None:
        """The library does not see the replays of graphs."""
        if self.on_card:
            torch.cuda.synchronize(self.device)


def take_dead(dead: list[int]) -> ctypes.c_uint64:
    """The id for a call to release and replace, which is 0 if there is none."""
    try:
        return ctypes.c_uint64(dead.pop())
    except IndexError:
        return ctypes.c_uint64()


class Routed:
    """A batch's routing on the device. Its memory is a tensor, which a graph or a stream can keep like any other."""

    __slots__ = ("_dead", "_stream", "core", "id", "memory", "tokens")

    def __init__(self, core: Core, dead: list[int], memory: torch.Tensor, tokens: int, stream: int) -> None:
        self.id = 0
        self._dead = dead
        self._stream = stream
        self.core = core
        self.tokens = tokens
        self.memory = memory

    def __del__(self) -> None:
        if self.id:
            self._dead.append(self.id)

    def use_stream(self) -> int:
        """The current stream, whose work the memory will outlast."""
        stream = self.core.stream()
        if stream != self._stream:
            self.memory.record_stream(torch.cuda.current_stream(self.core.device))
        return stream
