# About a minute on one CPU core. Without --data, it makes a synthetic corpus of its own.
model:
  size: tiny
  dropout: 0.0
steps: 400
batch: 64
log_every: 50
validate_every: 200
save_every: 200
