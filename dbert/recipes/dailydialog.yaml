# DailyDialog, 76,053 samples, at the paper's size for it.
model:
  size: small
epochs: 8
batch: 44
lr_by_size: {tiny: 2.0e-3, small: 7.0e-4, base: 2.0e-4}
warmup: 200
log_every: 20
validate_every: 1000
save_every: 1000
