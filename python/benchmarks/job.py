"""What the benchmarks share: their flag, their process group and their buffer."""

import argparse
from collections.abc import Callable

import torch
import torch.distributed as dist

import warpbell

HIDDEN, TOP_K, LOCAL_EXPERTS = 7168, 8, 32


def run(about: str, measure: Callable[[warpbell.Buffer, int], None], rounds: int, **caps: int) -> None:
    """Calls measure with a buffer that has those caps on tokens, and with the number of rounds."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--rounds", type=int, default=rounds)
    rounds = parser.parse_args().rounds
    dist.init_process_group("gloo")
    torch.cuda.set_device(dist.get_rank() % torch.cuda.device_count())
    with torch.inference_mode(), warpbell.Group() as group:
        if group.rank == 0:
            print(f"{group.size} ranks, {torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
        config = warpbell.Config(hidden=HIDDEN, experts=LOCAL_EXPERTS * group.size, top_k=TOP_K, **caps)
        buffer = warpbell.Buffer(group, config)
        measure(buffer, rounds)
        buffer.wait()
    dist.destroy_process_group()
