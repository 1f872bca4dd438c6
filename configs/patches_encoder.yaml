# Real image patches, with a network that predicts the weights and variances of each patch.
# The images come with scikit-image.
model:
  algorithm: vamp
  variance: entry
  layers: 1
  tau: 1.0
  var: 1.0  # the encoder replaces it, and the weights
  noise_var: {learn: 1e-5}
  encoder: 256
  half_life: 450
data:
  class_path: ImagePatches
  init_args:
    train: [astronaut, brick, grass, gravel, cell]
    test: [camera]
    batch_size: 100
trainer:
  max_epochs: 14
