"""Measures what a cuBLAS product loses while a dispatch runs beside it.

    torchrun --standalone --nproc-per-node 1 python/benchmarks/beside_compute.py

Give each rank a card of its own: processes that share one take turns. The batch is so large that one dispatch outlasts
the products.
"""

import statistics

import job
import torch
import torch.distributed as dist

TOKENS = 1 << 18
SIZES = [(8192, 8192, 8192, 1), (4096, 7168, 4096, 4), (2048, 2048, 7168, 12)]  # m, n, k, and how many in a row
HEAD_START = 3_000_000  # cycles: layout is over by then, and the dispatch has its SMs


def timed(work):
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    work()
    end.record()
    return start, end


def microseconds(products, dispatch, side):
    """The time of the products, beside a dispatch if one is given."""
    torch.cuda.synchronize()
    dist.barrier()
    if dispatch:
        with torch.cuda.stream(side):
            _, dispatched = timed(dispatch)
    torch.cuda._sleep(HEAD_START)
    start, end = timed(products)
    torch.cuda.synchronize()
    if dispatch and end.elapsed_time(dispatched) < 0:
        raise RuntimeError("the dispatch ended before the products")
    return start.elapsed_time(end) * 1e3


def measure(buffer, rounds):
    device, side = buffer.group.device, torch.cuda.Stream()
    x = torch.randn(TOKENS, job.HIDDEN, dtype=torch.bfloat16, device=device)
    indices = torch.rand(TOKENS, buffer.config.experts, device=device).topk(job.TOP_K).indices

    def dispatch():
        buffer.dispatch(x, indices, capacity=buffer.max_rows())

    for m, n, k, count in SIZES:
        a = torch.randn(m, k, dtype=torch.bfloat16, device=device)
        b = torch.randn(n, k, dtype=torch.bfloat16, device=device)

        def products(a=a, b=b, count=count):
            for _ in range(count):
                a @ b.T

        microseconds(products, None, side)
        with torch.cuda.stream(side):
            dispatch()
        alone, beside = (
            statistics.median(microseconds(products, other, side) for _ in range(rounds)) / count
            for other in (None, dispatch)
        )
        if buffer.group.rank == 0:
            print(f"{m} x {n} x {k}: median {alone:.0f} us alone, {beside:.0f} beside, {beside / alone:.2f} times")


if __name__ == "__main__":
    job.run(__doc__, measure, rounds=15, max_tokens=TOKENS)
