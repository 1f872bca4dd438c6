# The standard benchmark of unrolled networks, from a wrong prior: tau is 0.1 and var is 1.
model:
  algorithm: gamp
  variance: entry
  layers: 10
  tau: {learn: 0.3, per_layer: true}
  var: {learn: 0.3, per_layer: true}
  noise_var: em
  damping: {learn: 0.98, per_layer: true}
  step: {learn: 1.0, per_layer: true}
  inflation: {learn: 1.0, per_layer: true}
data:
  class_path: SyntheticData
  init_args: {m: 250, n: 500, density: 0.1, snr_db: 40}
trainer:
  max_epochs: 8
