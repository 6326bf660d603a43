"""Normal mode: layout, count, dispatch and combine, on the current stream.

n is this rank's tokens, C the capacity in rows, K the top-k, H the hidden size and L the local experts. Every call but
`layout` is collective. `dispatch` and `combine` queue their work, and then raise any refusal seen so far.
"""

import ctypes
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch

from . import _abi, _config, _library, _tensors
from ._config import Format
from ._core import Core, Routed, take_dead

_WORDS = (torch.float32, torch.int32, torch.uint32)

CountName = Literal[
    "tokens_per_rank", "tokens_per_node", "tokens_per_expert", "rows", "rows_per_expert", "tokens_from", "groups"
]


class Handle(Routed):
    """A batch's routing. It owns a copy of the indices, and any number can be alive at once."""

    __slots__ = ("alignment", "expanded", "room")

    alignment: int
    expanded: bool
    room: int  # the tokens that the memory was sized for

    def device_counts(self, name: CountName) -> torch.Tensor:
        """An int32 view of the handle's memory, for work later on the stream.

        After `layout`: tokens_per_rank [ranks], tokens_per_node [nodes] and tokens_per_expert [experts]. After `count`
        or `dispatch`: rows [1], rows_per_expert [L] with padding, tokens_from [ranks], and if the handle is expanded
        groups [L, 2], each a first row and a length without padding.
        """
        core = self.core
        offsets = _library.sized(_abi.HandleOffsets)
        _library.call("handle_describe", core.id, self.id, offsets)
        if (start := getattr(offsets, name)) < 0:
            raise ValueError("only an expanded handle has groups")
        length = {
            "tokens_per_rank": core.group.size,
            "tokens_per_node": core.group.nodes,
            "tokens_per_expert": core.config.experts,
            "rows": 1,
            "rows_per_expert": core.local_experts,
            "tokens_from": core.group.size,
            "groups": 2 * core.local_experts,
        }[name]
        words = self.memory[start : start + 4 * length].view(torch.int32)
        return words.view(-1, 2) if name == "groups" else words


class Counts(NamedTuple):
    """What a dispatch brings to this rank."""

    rows: int
    rows_per_expert: list[int]  # rounded up to the alignment
    tokens_from: list[int]  # each rank
    most_tokens: int  # the largest batch of any rank


class Rows(NamedTuple):
    """The outputs of a dispatch. Indices and weights are [C, K], or [C] if the handle is expanded."""

    data: torch.Tensor
    scales: torch.Tensor | None
    indices: torch.Tensor | None  # int64: local experts, and -1 for those elsewhere and in unused rows
    weights: torch.Tensor | None
    sources: torch.Tensor | None  # int32 [C, 2]: each row's rank and token


def max_rows(core: Core, tokens: int, *, expanded: bool | None = None, alignment: int = 1) -> int:
    """A capacity that is enough if no rank has more than that many tokens."""
    return _library.number("max_rows", core.id, tokens, _expanded(core, expanded), alignment)


def layout(
    core: Core,
    indices: torch.Tensor,
    *,
    expanded: bool | None = None,
    alignment: int = 1,
    most_tokens: int | None = None,
    destinations: torch.Tensor | None = None,
) -> Handle:
    """Makes a handle from int64 or int32 indices [n, K]. It involves no other rank, and can be captured.

    Args:
        expanded: None means ``Config.expanded``. The other layout needs ``Config.both_layouts``.
        alignment: Rounds up each expert's count, and in the expanded layout pads its rows with zeros.
        most_tokens: A bound on every rank's batch, by which a handle is sized on several nodes. None means
            ``Config.max_tokens``. `counted_layout` needs none.
        destinations: bool [n, ranks], set to True where the token goes to the rank.
    """
    n = _tensors.length("indices", indices)
    if most_tokens is None:
        most_tokens = core.config.max_tokens
    room = max(n, most_tokens) if core.group.nodes > 1 else n
    expanded = _expanded(core, expanded)
    stream = core.stream()
    size = _library.number("handle_bytes", core.id, room, expanded)
    handle = Handle(core, core.dead_handles, torch.empty(size, dtype=torch.uint8, device=core.device), n, stream)
    handle.alignment = alignment
    handle.expanded = expanded
    handle.room = room
    args = _library.sized(
        _abi.LayoutArgs,
        stream=stream,
        memory=_tensors.span(handle.memory),
        handle_tokens=room,
        expanded=expanded,
        alignment=alignment,
        tokens=n,
        indices=_tensors.checked("indices", indices, _tensors.INDICES, (n, core.config.top_k), core.device),
        index_bytes=indices.itemsize,
        destinations=_tensors.optional("destinations", destinations, (torch.bool,), (n, core.group.size), core.device),
    )
    made = take_dead(core.dead_handles)
    try:
        core.queue("layout", core.id, args, made)
    finally:
        handle.id = made.value
    return handle


def count(handle: Handle) -> None:
    """Queues an exchange of counts that moves no rows."""
    handle.core.queue("count", handle.core.id, handle.id, handle.use_stream())


def read_counts(handle: Handle) -> Counts:
    """Waits for the stream, and reads what the last `count` or `dispatch` brings. It raises if that was refused."""
    core = handle.core
    per_expert = (ctypes.c_int32 * core.local_experts)()
    tokens_from = (ctypes.c_int32 * core.group.size)()
    counts = _library.sized(_abi.Counts, rows_per_expert=per_expert, tokens_from=tokens_from)
    stream = handle.use_stream()
    _library.wait_in_slices(lambda ms: _library.call("read_counts", core.id, handle.id, stream, ms, counts))
    return Counts(counts.rows, per_expert[:], tokens_from[:], counts.most_tokens)


def counted_layout(
    core: Core,
    indices: torch.Tensor,
    *,
    expanded: bool | None = None,
    alignment: int = 1,
    destinations: torch.Tensor | None = None,
) -> tuple[Handle, Counts]:
    """`layout`, `count` and `read_counts`, with a handle that is no larger than the batches need."""
    handle = layout(core, indices, expanded=expanded, alignment=alignment, most_tokens=0, destinations=destinations)
    count(handle)
    counts = read_counts(handle)
    if core.group.nodes > 1 and counts.most_tokens > handle.room:
        handle = layout(core, indices, expanded=expanded, alignment=alignment, most_tokens=counts.most_tokens)
    return handle, counts


def dispatch(
    handle: Handle,
    x: torch.Tensor,
    capacity: int,
    *,
    scales: torch.Tensor | None = None,
    weights: torch.Tensor | None = None,
    indices: bool = True,
    sources: bool = False,
    column_major_scales: bool = False,
    registered: bool = False,
    zeroed: bool = False,
    stream: int | None = None,
) -> Rows:
    """Sends each token to the ranks of its experts. With the same handle again, new data goes to the same rows.

    Args:
        x: BF16 or float8_e4m3fn [n, H], or NVFP4 as uint8 or float4_e2m1fn_x2 [n, H / 2].
        capacity: The rows to allocate. A batch that brings more is refused on every rank.
        scales: For all but BF16: [n, words] of a 4-byte dtype, which with ``Config.strided_scales`` need not be
            contiguous, or contiguous [n, 4 * words] of a 1-byte one. They travel as they are.
        weights: float32 [n, K]. All ranks give them, or none does.
        indices: Whether to return the rows' indices.
        sources: Whether to return their sources, which needs ``Config.row_sources``.
        column_major_scales: The scales' words get the strides (1, C rounded up to 4). It needs
            ``Config.strided_scales``.
        registered: The outputs are in registered memory, which is faster. All ranks choose alike.
        zeroed: Unused rows have zeros, and not whatever the memory held.
        stream: Runs the call in place of the current stream, which still owns the outputs. The caller then orders the
            two, and keeps the call's tensors and the handle's memory alive.
    """
    core = handle.core
    n, device = handle.tokens, core.device
    format = _format_of(core, x)
    size = core.row_size(format)
    if capacity < 0:
        raise ValueError(f"the capacity is {capacity}: it must not be negative")
    words = _scale_words(core, format, scales, n)
    if column_major_scales and (scales is None or scales.itemsize != 4 or not core.config.strided_scales):
        raise ValueError("column-major scales need scales of a 4-byte dtype, and Config.strided_scales")
    if sources and not core.config.row_sources:
        raise ValueError("the rows' sources need Config.row_sources")
    args = _library.sized(
        _abi.DispatchArgs,
        stream=stream or handle.use_stream(),
        handle=handle.id,
        format=size.format,
        weighted=weights is not None,
        registered=registered,
        capacity=capacity,
        x=_tensors.checked("x", x, _config.ROW_DTYPES[format], (n, size.elements), device),
        x_scales=_tensors.strided(words),
        weights=_tensors.optional("weights", weights, _tensors.FLOAT32, (n, core.config.top_k), device),
    )

    def new(dtype: torch.dtype, *shape: int) -> torch.Tensor:
        made = core.registered.empty(shape, dtype) if registered else torch.empty(shape, dtype=dtype, device=device)
        if zeroed and made.numel():
            made.view(torch.uint8).zero_()
        return made

    slots = _slots(handle, capacity)
    data = new(x.dtype, capacity, size.elements)
    row_indices = new(torch.int64, *slots) if indices or (registered and handle.expanded) else None
    row_weights = None if weights is None else new(torch.float32, *slots)
    row_sources = new(torch.int32, capacity, 2) if sources else None
    row_scales = None
    if scales is not None and words is not None:
        args.scale_words = words.shape[1]
        if column_major_scales:
            row_scales = new(scales.dtype, scales.shape[1], -(-capacity // 4) * 4).t()[:capacity]
        else:
            row_scales = new(scales.dtype, capacity, scales.shape[1])
    args.rows = _tensors.span(data)
    args.row_scales = _tensors.strided(row_scales)
    args.row_indices = _tensors.span(row_indices)
    args.row_weights = _tensors.span(row_weights)
    args.row_sources = _tensors.span(row_sources)
    core.queue("dispatch", core.id, args)
    return Rows(data, row_scales, row_indices if indices else None, row_weights, row_sources)


def combine(
    handle: Handle,
    rows: torch.Tensor,
    *,
    weights: torch.Tensor | None = None,
    biases: Sequence[torch.Tensor] = (),
    registered: bool = False,
    stream: int | None = None,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Returns each token's sum of rows, BF16 [n, H], and of weights, float32 [n, K]. Rows are not weighted.

    Args:
        rows: BF16 [C, H], in the order that `dispatch` gave.
        weights: As `dispatch` gave them. All ranks give them, or none does.
        biases: Up to two BF16 [n, H], added before the last rounding.
        registered: Rows and weights are in registered memory, which is faster. All ranks choose alike.
        stream: As for `dispatch`.
    """
    core = handle.core
    n, device, hidden = handle.tokens, core.device, core.config.hidden
    capacity = _tensors.length("rows", rows)
    if len(biases) > 2:
        raise ValueError(f"combine takes up to two biases, not {len(biases)}")
    out = torch.empty((n, hidden), dtype=torch.bfloat16, device=device)
    out_weights = None if weights is None else torch.empty((n, core.config.top_k), dtype=torch.float32, device=device)
    args = _library.sized(
        _abi.CombineArgs,
        stream=stream or handle.use_stream(),
        handle=handle.id,
        weighted=weights is not None,
        registered=registered,
        capacity=capacity,
        rows=_tensors.checked("rows", rows, _tensors.BF16, (capacity, hidden), device),
        row_weights=_tensors.optional("weights", weights, _tensors.FLOAT32, _slots(handle, capacity), device),
        bias_count=len(biases),
        biases=tuple(_tensors.checked("a bias", bias, _tensors.BF16, (n, hidden), device) for bias in biases),
        out=_tensors.span(out),
        out_weights=_tensors.span(out_weights),
    )
    core.queue("combine", core.id, args)
    return out, out_weights


def _expanded(core: Core, expanded: bool | None) -> bool:
    if expanded is None:
        return core.config.expanded
    if expanded != core.config.expanded and not core.config.both_layouts:
        raise ValueError(f"expanded={expanded} needs the same in the Config, or Config.both_layouts")
    return expanded


def _slots(handle: Handle, capacity: int) -> tuple[int, ...]:
    """The shape of the rows' indices and weights."""
    return (capacity,) if handle.expanded else (capacity, handle.core.config.top_k)


def _format_of(core: Core, x: torch.Tensor) -> Format:
    """FP8 and MXFP8 travel alike here, so either serves for both."""
    _tensors.length("x", x)
    carried: tuple[Format, ...] = ("bf16", *core.config.formats)
    for format in carried:
        if x.dtype in _config.ROW_DTYPES[format]:
            return format
    raise TypeError(f"x must have the dtype of one of the buffer's formats, {carried}, not {x.dtype}")


def _scale_words(core: Core, format: Format, scales: torch.Tensor | None, n: int) -> torch.Tensor | None:
    """Checks the scales of n tokens, and views them as words."""
    most = core.row_size(format).scale_words
    if scales is None and not most:
        return None
    if scales is None or not most:
        raise ValueError(f"tokens of {format} {'need' if most else 'take no'} scales")
    _tensors.length("scales", scales)
    if scales.itemsize == 1 and scales.is_contiguous() and scales.shape[-1] % 4 == 0:
        scales = scales.view(torch.int32)
    words = min(max(scales.shape[-1], 1), most)
    _tensors.check("scales", scales, _WORDS, (n, words), core.device)
    if not scales.is_contiguous() and not core.config.strided_scales:
        raise ValueError("scales must be contiguous, unless Config.strided_scales is set")
    return scales
