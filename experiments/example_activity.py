"""Which of 1000 devices are transmitting? 150 pilot symbols, heard by 16 antennas."""

import torch

import torchgamp as tg
from torchgamp._utils.plotting import figure

torch.manual_seed(0)
devices, symbols, antennas = 1000, 150, 16
pilots = torch.randn(symbols, devices, dtype=torch.complex64) / symbols**0.5
active = torch.rand(devices) < 0.06
channels = torch.randn(antennas, devices, dtype=torch.complex64) * active
y = channels @ pilots.T + 0.2 * torch.randn(antennas, symbols, dtype=torch.complex64)

# The antennas are the batch. They hear the same devices, so they share the weights.
shared = tg.BernoulliGauss(mean=0.0, weights=tg.EM(pool=tg.Shared()))
chances = {
    "One antenna": tg.solve(y[0], pilots, tg.BernoulliGauss(mean=0.0)).support,
    "All antennas, shared weights": tg.solve(y, pilots, shared).support.mean(0),
}
with figure("runs/activity.png", rows=2, size=(8, 4.5)) as axes:
    for axis, (name, chance) in zip(axes, chances.items(), strict=True):
        missed, false = (active & (chance < 0.5)).sum(), (~active & (chance >= 0.5)).sum()
        title = f"{name}: {missed} of {active.sum()} missed, {false} false alarms"
        axis.scatter(range(devices), chance, s=8, c=["C3" if on else "0.6" for on in active])
        axis.set(
            title=title, xlabel="device (red if active)", ylabel="P(active)", ylim=(-0.05, 1.05)
        )
        print(title)
print("Saved runs/activity.png")
