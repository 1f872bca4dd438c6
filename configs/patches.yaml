# Real image patches, with a weight and a variance learned for each DCT coefficient.
# The images come with scikit-image.
model:
  algorithm: vamp
  variance: entry
  layers: 3
  tau: 1.0
  weights: {learn: 0.7, per_entry: true}
  var: {learn: 0.01, per_entry: true}
  noise_var: {learn: 1e-5}
  damping: {learn: 0.7}
  lr: 0.1
data:
  class_path: ImagePatches
  init_args:
    train: [astronaut, brick, grass, gravel, cell]
    test: [camera]
    batch_size: 60
trainer:
  max_epochs: 6
