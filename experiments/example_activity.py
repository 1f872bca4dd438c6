"""Which of 1000 devices are transmitting? 100 pilot symbols, heard by 64 antennas."""

import torch

import torchgamp as tg
from torchgamp._utils.plotting import figure

torch.manual_seed(0)
devices, symbols, antennas = 1000, 100, 64
pilots = torch.randn(symbols, devices, dtype=torch.complex64) / symbols**0.5
active, snr_db = torch.rand(devices) < 0.1, 5 + 30 * torch.rand(devices)
channels = torch.randn(antennas, devices, dtype=torch.complex64) * active * 10 ** (snr_db / 20)
y = channels @ pilots.T + torch.randn(antennas, symbols, dtype=torch.complex64)

chances = {
    "One antenna": tg.solve(y[0], pilots).support,
    "All antennas, Joint": tg.solve(y, pilots, tg.BernoulliGauss(support=tg.Joint())).support[0],
}
with figure("runs/activity.png", rows=2, size=(8, 4.5)) as axes:
    for axis, (name, chance) in zip(axes, chances.items(), strict=True):
        missed, false = (active & (chance < 0.5)).sum(), (~active & (chance >= 0.5)).sum()
        title = f"{name}: {missed} of {active.sum()} missed, {false} false alarms"
        axis.scatter(snr_db, chance, s=8, c=["C3" if on else "0.6" for on in active])
        axis.set(title=title, ylabel="P(active)", ylim=(-0.05, 1.05))
        print(title)
    axes[-1].set(xlabel="SNR of the device in dB (red if active)")
print("Saved runs/activity.png")
