# The standard benchmark of unrolled networks, from a wrong prior: tau is 0.1 and var is 1.
# Each layer is one pass over A and one over its transpose, and calls the denoiser 25 times.
model:
  algorithm: gamp
  layers: 6
  blocks: 25
  tau: {learn: 0.3}
  var: {learn: 0.3}
  noise_var: {learn: 1e-3}
  inflation: {learn: 1.0, per_layer: true}
data:
  class_path: SyntheticData
  init_args: {m: 250, n: 500, density: 0.1, snr_db: 40}
trainer:
  max_epochs: 4
