"""Trains a stock PyTorch speech-style model with gpuops, in as many processes as you like.

    torchrun --nproc-per-node 2 examples/train_distributed.py

Each process reads made-up recordings, in which every letter is a few frames of its own noisy sound.
"""

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

import gpuops.torch

LETTERS, FEATURES, FRAMES_PER_LETTER, LENGTH = 10, 16, 4, 6


class Recogniser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv1d(FEATURES, 32, 5, padding="same")
        self.gru = nn.GRU(32, 32, bidirectional=True)
        self.head = nn.Linear(64, LETTERS + 1)
        self.loss = nn.CTCLoss()

    def forward(self, sound: torch.Tensor, text: torch.Tensor) -> torch.Tensor:
        frames, _ = self.gru(self.conv(sound).relu().permute(2, 0, 1))
        lengths = [len(frames)] * len(text), [LENGTH] * len(text)
        loss: torch.Tensor = self.loss(self.head(frames).log_softmax(2), text, *lengths)
        return loss


def recordings(count: int, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    sounds = torch.randn(LETTERS + 1, FEATURES, generator=torch.Generator().manual_seed(0))
    generator = torch.Generator().manual_seed(seed)
    text = torch.randint(1, LETTERS + 1, (count, LENGTH), generator=generator)
    clean = sounds[text].repeat_interleave(FRAMES_PER_LETTER, 1).transpose(1, 2)
    return clean + 0.5 * torch.randn(clean.shape, generator=generator), text


def main() -> None:
    distributed.init_process_group("gloo")
    rank, processes = distributed.get_rank(), distributed.get_world_size()
    model = DistributedDataParallel(gpuops.torch.accelerate(Recogniser()))  # The one line.
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for step in range(1, 201):
        optimizer.zero_grad()
        loss = model(*recordings(16, step * processes + rank))
        loss.backward()
        optimizer.step()
        if rank == 0 and step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}")
    # If the model were the last to hold the process group, PyTorch could deadlock in freeing it.
    del model
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
