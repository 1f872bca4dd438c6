# The second stage of the shipped denoiser: end to end, on many operators.
model:
  denoiser: runs/denoiser_1/lightning_logs/version_0/net.pt
  layers: 8
  optimizer: muon
  network_lr: 0.002
data:
  class_path: ImageData
  init_args:
    images: [astronaut, coffee, chelsea, rocket, coins, brick, grass, gravel,
             immunohistochemistry, text, hubble_deep_field]
    test: [camera]
    generated: 400
    operator: mixed
    size: 64
    batch_size: 2
    batches: 500
    seed: 1
trainer:
  max_epochs: 10
  default_root_dir: runs/denoiser_2
