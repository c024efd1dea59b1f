"""The paper's recipe in plain PyTorch: the peer that `benchmarks.speed` measures against."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

BATCH = 512


class Contrastive(nn.Module):
    def __init__(self, p: int, d: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(p, 512), nn.LeakyReLU(0.2, inplace=True), nn.Linear(512, d)
        )
        self.alpha = nn.Parameter(torch.zeros(d))
        self.beta = nn.Parameter(torch.full((d,), 0.5))
        self.gamma = nn.Parameter(torch.zeros(d))
        self.scale = nn.Parameter(torch.full((d,), 0.5**0.5))
        self.weights = nn.Parameter(torch.zeros(d, d))
        self.eye = torch.eye(d)

    def cross_entropy(
        self, control: Tensor, intervened: Tensor, t: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Classify `control` (n, p) against `intervened` (n, p) under the heads `t` (n,)."""
        h = self.encoder(torch.cat([control, intervened]))
        residual = h @ (self.eye - self.weights * (1 - self.eye)).T * self.scale
        odds = self.alpha - self.beta * h**2 + self.gamma * h + residual**2
        own = odds.gather(1, t.repeat(2)[:, None])[:, 0]
        n = len(t)
        loss = functional.softplus(own[:n]).mean() + functional.softplus(-own[n:]).mean()
        return loss, h[:n]

    def penalty(self) -> Tensor:
        a = self.weights * (1 - self.eye)
        return 1e-5 * (torch.linalg.matrix_exp(a * a).trace() - len(a)) + 1e-4 * a.abs().sum()


def fit(x: np.ndarray, epochs: int, report: Callable[[Callable], None]) -> None:
    """Train on `x` (environments, n, p); after each epoch, report the best encoder so far."""
    torch.manual_seed(0)
    data = torch.from_numpy(x)
    d, n, p = len(x) - 1, x.shape[1], x.shape[2]
    split = int(0.8 * n)
    control, held_control = data[0, :split], data[0, split:].repeat(d, 1)
    intervened, held = data[1:, :split].reshape(-1, p), data[1:, split:].reshape(-1, p)
    t, held_t = (torch.arange(d).repeat_interleave(rows) for rows in (split, n - split))
    model, best, best_loss = Contrastive(p, d), Contrastive(p, d), float("inf")
    optimizer = torch.optim.Adam(model.parameters(), 5e-4, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)

    def encode(rows: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return best.encoder(torch.from_numpy(rows)).numpy()

    for _ in range(epochs):
        for rows in torch.randperm(len(t)).split(BATCH):
            loss, h = model.cross_entropy(control[rows % split], intervened[rows], t[rows])
            optimizer.zero_grad()
            (loss + model.penalty() + 0.1 * h.mean(0).square().sum()).backward()
            optimizer.step()
        schedule.step()
        with torch.no_grad():
            parts = zip(held_control.split(2048), held.split(2048), held_t.split(2048), strict=True)
            held_loss = sum(model.cross_entropy(*part)[0].item() * len(part[2]) for part in parts)
        if held_loss < best_loss:
            best_loss = held_loss
            best.load_state_dict(model.state_dict())
        report(encode)
