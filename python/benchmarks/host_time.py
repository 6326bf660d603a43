"""Measures the host's time for a low-latency call from Python, the allocation of its outputs included.

    torchrun --standalone --nproc-per-node 2 python/benchmarks/host_time.py

Ranks share the cards if there are fewer. The calls of a round are only queued, so the device's time does not count.
"""

import statistics
import time

import job
import torch
import torch.distributed as dist

from warpbell import deep_ep

CALLS = 50  # in a round: far fewer than would fill the driver's queue
WARM_UP = 25  # calls before those, because the host has slept while the last round's ran


def microseconds(call, rounds):
    """The mean time of a call in each round."""
    means = []
    for _ in range(rounds):
        torch.cuda.synchronize()
        dist.barrier()
        for _ in range(WARM_UP):
            call()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        means.append((time.perf_counter() - start) / CALLS * 1e6)
    return means


def stand_in_calls(config, x, indices, weights):
    buffer = deep_ep.Buffer(dist.group.WORLD, low_latency_mode=True)
    shape = config.low_latency_tokens, config.experts
    rows, _, handle, _, _ = buffer.low_latency_dispatch(x, indices, *shape, use_fp8=False)

    def hooked():
        buffer.low_latency_dispatch(x, indices, *shape, return_recv_hook=True)[-1]()

    def waited_for():
        buffer.low_latency_dispatch(x, indices, *shape, async_finish=True)[-2].current_stream_wait()

    return {
        "deep_ep: dispatch, FP8": lambda: buffer.low_latency_dispatch(x, indices, *shape),
        "deep_ep: combine": lambda: buffer.low_latency_combine(rows, indices, weights, handle),
        "deep_ep: with its hook (two calls)": hooked,
        "deep_ep: with its wait (two calls)": waited_for,
    }


def measure(buffer, rounds):
    config, device = buffer.config, buffer.group.device
    tokens = config.low_latency_tokens
    x = torch.randn(tokens, config.hidden, dtype=torch.bfloat16, device=device)
    weights, indices = torch.rand(tokens, config.experts, device=device).topk(config.top_k)
    got = buffer.low_latency_dispatch(x, indices)

    def split():
        buffer.receive(buffer.low_latency_dispatch(x, indices, format="fp8", send_only=True).batch)

    calls = {
        "dispatch, FP8": lambda: buffer.low_latency_dispatch(x, indices, format="fp8"),
        "dispatch, BF16": lambda: buffer.low_latency_dispatch(x, indices),
        "combine": lambda: buffer.low_latency_combine(got.rows, weights, got.batch),
        "send and receive, FP8 (two calls)": split,
        **stand_in_calls(config, x, indices, weights),
        "for scale: torch.empty": lambda: torch.empty(tokens, device=device),
        "for scale: x + x": lambda: x + x,
    }
    for name, call in calls.items():
        means = microseconds(call, rounds)
        if buffer.group.rank == 0:
            print(f"{name:34} median {statistics.median(means):5.1f} us, from {min(means):.1f} to {max(means):.1f}")


if __name__ == "__main__":
    job.run(__doc__, measure, rounds=9, low_latency_tokens=128)
