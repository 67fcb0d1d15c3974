# MultiWOZ, about 105,000 samples, at the paper's size for it.
model:
  size: small
epochs: 3
batch: 128
log_every: 20
save_every: 1000
