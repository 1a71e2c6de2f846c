"""Data-parallel training: torchrun --standalone --nproc-per-node 2 ddp.py MODEL"""

import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from qcnn_photonic import QCNNClassifier, data


def train(network: torch.nn.Module, rank: int = 0, processes: int = 1) -> None:
    bars = data.load("bas")
    x, y = torch.from_numpy(bars.images[:, None]), torch.from_numpy(bars.targets(bars.classes()))
    optimizer = torch.optim.Adam(network.parameters(), lr=0.1)
    for _ in range(30):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(x[rank::processes]), y[rank::processes]).backward()
        optimizer.step()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = QCNNClassifier((4, 4), 2).double()
    train(DistributedDataParallel(model), dist.get_rank(), dist.get_world_size())
    if dist.get_rank() == 0:
        model.save(sys.argv[1])
    dist.barrier()
    dist.destroy_process_group()
