# DailyDialog, 76,053 samples, at the paper's size for it.
model:
  size: small
epochs: 3
batch: 88
log_every: 20
save_every: 1000
