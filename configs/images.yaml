# End to end on pictures, with a learned matrix for 33×33 blocks. Put your own folder in `images`;
# these photographs come with scikit-image.
model:
  learn_matrix: true
  layers: 8
data:
  class_path: ImageData
  init_args:
    images: [astronaut, coffee, chelsea, rocket, coins, brick, grass, gravel]
    test: [camera]
    ratio: 0.25
    generated: 300
trainer:
  max_epochs: 4
