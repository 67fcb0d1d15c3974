# Weibo, 15.5 million samples, at the paper's size for it. A step is about 96 packs for each of eight GPUs.
model:
  size: base
epochs: 3
batch: 24576
log_every: 10
validate_every: 200
save_every: 200
