# About a minute on a laptop's CPU. Without --data, it makes a synthetic corpus of its own.
model:
  size: tiny
steps: 200
batch: 64
lr_by_size: {tiny: 1.5e-3, small: 7.0e-4, base: 2.0e-4}
warmup: 0.1
log_every: 20
validate_every: 100
save_every: 100
