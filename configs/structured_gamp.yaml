# Structured sparsity: the weights are learned from a flat start.
model:
  algorithm: gamp
  variance: entry
  layers: 10
  tau: 1.0
  weights: {learn: 0.25, per_entry: true}
  var: {learn: 1.0}
  noise_var: em
  step: {learn: 1.0, per_layer: true}
  inflation: {learn: 1.0, per_layer: true}
data:
  class_path: SyntheticData
  init_args: {m: 250, n: 500, density: 0.25, profile: paper, snr_db: 40}
trainer:
  max_epochs: 8
