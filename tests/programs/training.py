"""Trains a small model under torchrun. The argument names what goes wrong, mostly in rank 1."""

import atexit
import ctypes
import os
import socket
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

FAULT, RANK = sys.argv[1], int(os.environ["RANK"])
IS_ODD = RANK == 1 and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"


def write_slowly(seconds):
    with open(f"samples-{os.getpid()}.bin", "wb", buffering=0) as file:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            file.write(bytes(4096))
            os.fsync(file.fileno())
    os.remove(file.name)


class Samples(Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        while FAULT == "stuck-loader" and IS_ODD and index == 40:
            time.sleep(1)
        if FAULT == "bad-sample" and IS_ODD and index == 40:
            raise KeyError(index)
        if FAULT == "slow-loader":
            write_slowly(0.2)
        return torch.full((64,), index / 64)


def multiply(seconds):
    matrix, end = torch.ones(200, 200), time.monotonic() + seconds
    while time.monotonic() < end:
        matrix @ matrix


def download(seconds):
    """From a server that is no child of the rank's."""
    own, far = socket.socketpair()
    if not os.fork():
        for _ in range(0 if os.fork() else 20 * seconds):
            far.send(bytes(1000))
            time.sleep(0.05)
        os._exit(0)
    far.close()
    own.settimeout(30)
    while own.recv(4096):
        pass


def misbehave():
    if FAULT in ("raises", "catches"):
        raise ValueError("no such layer")
    if FAULT == "crashes":
        ctypes.string_at(0)
    if FAULT == "exits":
        sys.exit(3)
    if FAULT == "hoards":
        hoard = []
        while True:
            hoard.append(torch.ones(1 << 22))
    while FAULT in ("sleeps", "times-out"):
        time.sleep(1)
    while FAULT == "loops":
        pass
    if FAULT in ("evaluates", "evaluates-too-long"):
        multiply(4)
    if FAULT == "counts":
        end = time.monotonic() + 4
        while time.monotonic() < end:
            pass
    if FAULT == "downloads":
        download(4)
    if FAULT == "checkpoints":
        write_slowly(6)


def train():
    torch.manual_seed(0)
    model = layer = torch.nn.Linear(64, 1)
    if FAULT in ("loaders", "skips-a-step"):  # it takes seconds to import
        model = torch.nn.parallel.DistributedDataParallel(layer)
    loaders = 2 if FAULT in ("loaders", "stuck-loader", "bad-sample", "slow-loader") else 0
    for step, batch in enumerate(DataLoader(Samples(), batch_size=4, num_workers=loaders)):
        if IS_ODD and step == 8:
            misbehave()
            if FAULT == "leaves":
                return
            if FAULT == "skips-a-step":
                continue
        model(batch).square().mean().backward()
        if model is layer:
            dist.all_reduce(layer.weight.grad)
    if FAULT == "threads":
        for _ in range(7500):
            torch.ones(200, 200) @ torch.ones(200, 200)
    if FAULT == "computes":
        multiply(3)
    if FAULT == "naps":
        time.sleep(4)
    if FAULT in ("skips", "skips-a-step") and IS_ODD:
        dist.barrier(SECOND)
    total = layer.weight.grad.sum()
    dist.all_reduce(total)
    if RANK == 0:
        print(f"{total.item():.6f}")


limit = timedelta(seconds=3 if FAULT in ("times-out", "evaluates-too-long") else 600)
size = int(os.environ["WORLD_SIZE"]) + (FAULT == "wrong-size")
dist.init_process_group("gloo", timeout=limit, rank=RANK, world_size=size)
SECOND = dist.new_group()
try:
    train()
except Exception:
    if FAULT != "catches":
        raise
    atexit.register(time.sleep, 2 * IS_ODD)  # so the rank that failed first is the last to end
    sys.exit(1)
finally:
    dist.destroy_process_group()
