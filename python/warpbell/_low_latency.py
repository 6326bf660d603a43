"""Low-latency mode: dispatch and combine on the current stream, each whole or split into a send and `receive`.

n is this rank's tokens, K the top-k, H the hidden size, L the local experts, and N = ranks * low_latency_tokens. Every
call is collective and can be captured. One that receives then raises any refusal seen so far.

Decoding makes these calls hundreds of times for each token, so every microsecond of the host's counts here.
"""

import ctypes
import struct
from typing import NamedTuple

import torch

from . import _abi, _config
from ._config import Format, Scaling
from ._core import Core, Routed, take_dead
from ._tensors import ABSENT, BF16, FLOAT32, INDICES, INT64, Form, checked, length, optional, span

# Every field of the two structs has 8 bytes, and packing them takes a fraction of what ctypes' constructors do.
_DISPATCH = struct.Struct(f"{ctypes.sizeof(_abi.LowDispatchArgs) // 8}Q")
_COMBINE = struct.Struct(f"{ctypes.sizeof(_abi.LowCombineArgs) // 8}Q")


class MicroBatch(Routed):
    """A batch's routing, from its dispatch to its combine. Any number can be alive at once."""

    __slots__ = ()


class ExpertRows(NamedTuple):
    """The outputs of a low-latency dispatch. An expert's rows come first, and the rest hold whatever the memory did."""

    #: [L, N, H] of BF16 or float8_e4m3fn, or for NVFP4 uint8 [L, N, H / 2].
    rows: torch.Tensor
    #: [L, N, words], with a middle stride of 1: float32, or int32 that holds four scales of a byte. None for BF16.
    scales: torch.Tensor | None
    #: int32 [L].
    counts: torch.Tensor
    #: int32 [L, N, 2]: each row's rank and token, if they were asked for.
    sources: torch.Tensor | None
    batch: MicroBatch


class _Plan(NamedTuple):
    """All of a dispatch that depends only on its format and scaling."""

    format: int
    scaling: int
    memory: Form
    counts: Form
    rows: Form
    scales: Form | None


def _new_plan(core: Core, format: Format, scaling: Scaling) -> _Plan:
    size, experts = core.row_size(format, scaling), core.local_experts
    room = core.group.size * core.config.low_latency_tokens
    scales = None
    if words := size.scale_words:
        dtype = torch.float32 if format == "fp8" and scaling != "ue8m0" else torch.int32
        scales = Form((experts, room, words), (words * room, 1, room), dtype)
    plan = core.low_plans[format, scaling] = _Plan(
        size.format,
        size.scaling,
        memory=Form.dense(torch.uint8, core.batch_bytes),
        counts=Form.dense(torch.int32, experts),
        rows=Form.dense(_config.ROW_DTYPES[format][0], experts, room, size.elements),
        scales=scales,
    )
    return plan


def dispatch(
    core: Core,
    x: torch.Tensor,
    indices: torch.Tensor,
    *,
    format: Format = "bf16",
    scaling: Scaling = "plain",
    global_scale: torch.Tensor | None = None,
    sources: bool = False,
    rows_per_expert: torch.Tensor | None = None,
    wait_per_rank: torch.Tensor | None = None,
    send_only: bool = False,
    stream: int | None = None,
) -> ExpertRows:
    """Sends each token to a row of each of its experts.

    Args:
        x: BF16 [n, H].
        indices: int64 or int32 [n, K].
        format: What the tokens are cast to on the way.
        scaling: How the scales of "fp8" are chosen and stored.
        global_scale: For "nvfp4": one float32, the same on every rank.
        sources: Whether to return the rows' sources, which needs ``Config.row_sources``.
        rows_per_expert: int64 [L], to which the counts are added.
        wait_per_rank: int64 [ranks], to which the nanoseconds spent waiting for each rank are added.
        send_only: The outputs are not whole, and no tensor of the call may be changed, until `receive`.
        stream: Runs the call in place of the current stream, which still owns the outputs. The caller then orders the
            two, and keeps the call's tensors and the batch's memory alive.
    """
    config, device = core.config, core.device
    plan: _Plan = core.low_plans.get((format, scaling)) or _new_plan(core, format, scaling)
    n = length("x", x)
    x_span = checked("x", x, BF16, (n, config.hidden), device)
    index_span = checked("indices", indices, INDICES, (n, config.top_k), device)
    if (global_scale is None) == (format == "nvfp4"):
        raise ValueError("the format 'nvfp4' needs a global_scale, and no other takes one")
    scale_span = (
        ABSENT if global_scale is None else checked("global_scale", global_scale.view(-1), FLOAT32, (1,), device)
    )
    if sources and not config.row_sources:
        raise ValueError("the rows' sources need Config.row_sources")

    current, empty = core.stream(), core.allocator()
    memory, counts, rows = empty(*plan.memory), empty(*plan.counts), empty(*plan.rows)
    scales = empty(*plan.scales) if plan.scales else None
    row_sources = empty(*Form.dense(torch.int32, *plan.rows.shape[:2], 2)) if sources else None
    batch = MicroBatch(core, core.dead_batches, memory, n, current)
    packed = _DISPATCH.pack(
        _DISPATCH.size,
        stream or current,
        memory.data_ptr(),
        core.batch_bytes,
        send_only,
        plan.format,
        plan.scaling,
        n,
        indices.itemsize,
        *index_span,
        *x_span,
        *scale_span,
        *span(rows),
        *span(scales),
        *span(counts),
        *span(row_sources),
        *optional("rows_per_expert", rows_per_expert, INT64, plan.counts.shape, device),
        *optional("wait_per_rank", wait_per_rank, INT64, (core.group.size,), device),
    )
    made = take_dead(core.dead_batches)
    try:
        core.queue("low_dispatch", core.id, _abi.LowDispatchArgs.from_buffer_copy(packed), made)
    finally:
        batch.id = made.value
    out = ExpertRows(rows, scales, counts, row_sources, batch)
    if send_only:
        core.in_flight[batch.id] = out, x, indices, global_scale, rows_per_expert, wait_per_rank
    return out


def combine(
    batch: MicroBatch,
    rows: torch.Tensor,
    weights: torch.Tensor,
    *,
    out: torch.Tensor | None = None,
    registered: bool = False,
    wait_per_rank: torch.Tensor | None = None,
    send_only: bool = False,
    stream: int | None = None,
) -> torch.Tensor:
    """Returns each token's sum of its rows times their weights, BF16 [n, H].

    Args:
        rows: BF16 [L, N, H].
        weights: float32 [n, K].
        out: Where to put the sums, in place of a new tensor.
        registered: The rows are in registered memory, which is faster. All ranks choose alike.
        wait_per_rank: As for `dispatch`.
        send_only: As for `dispatch`.
        stream: As for `dispatch`.
    """
    core = batch.core
    config, device, n = core.config, core.device, batch.tokens
    room = core.group.size * config.low_latency_tokens
    if out is None:
        out = core.allocator()((n, config.hidden), (config.hidden, 1), torch.bfloat16)
        out_span = span(out)
    else:
        out_span = checked("out", out, BF16, (n, config.hidden), device)
    packed = _COMBINE.pack(
        _COMBINE.size,
        stream or batch.use_stream(),
        batch.id,
        send_only,
        registered,
        *checked("rows", rows, BF16, (core.local_experts, room, config.hidden), device),
        *checked("weights", weights, FLOAT32, (n, config.top_k), device),
        *out_span,
        *optional("wait_per_rank", wait_per_rank, INT64, (core.group.size,), device),
    )
    core.queue("low_combine", core.id, _abi.LowCombineArgs.from_buffer_copy(packed))
    if send_only:
        core.in_flight[batch.id] = batch, rows, weights, out, wait_per_rank
    return out


def receive(batch: MicroBatch) -> None:
    """Queues the second half of the batch's call, which has kept its tensors alive. All ranks keep the same order."""
    core = batch.core
    try:
        core.queue("receive", core.id, batch.id, batch.use_stream())
    finally:
        core.in_flight.pop(batch.id, None)
