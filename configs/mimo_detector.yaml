# A detector for 16-QAM, with a correlated channel for each vector.
model:
  algorithm: vamp
  variance: entry
  layers: 5
  damping: {learn: 0.9, per_layer: true}
  inflation: {learn: 1.0, per_layer: true}
  half_life: 60
data:
  class_path: SymbolData
  init_args: {m: 32, n: 16, order: 16, correlation: 0.7, snr_db: 17, batch_size: 256, batches: 50}
trainer:
  max_epochs: 3
