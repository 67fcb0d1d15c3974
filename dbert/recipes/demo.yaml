# About a minute on one CPU core. Without --data, it makes a synthetic corpus of its own.
model:
  size: tiny
  dropout: 0.0
steps: 600
batch: 64
lr_by_size: {tiny: 1.0e-3, small: 5.0e-4, base: 1.5e-4}
warmup: 0.1
log_every: 50
validate_every: 200
save_every: 200
