# The first stage of the shipped denoiser: white noise. The photographs come with scikit-image.
model:
  denoiser: new
  layers: 1
  optimizer: muon
  network_lr: 0.008
data:
  class_path: ImageData
  init_args:
    images: [astronaut, coffee, chelsea, rocket, coins, brick, grass, gravel,
             immunohistochemistry, text, hubble_deep_field]
    test: [camera]
    generated: 400
    operator: noise
    size: 64
    batch_size: 12
    batches: 1000
trainer:
  max_epochs: 11
  default_root_dir: runs/denoiser_1
