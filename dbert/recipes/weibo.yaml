# Weibo, 15.5 million samples, at the paper's size for it. A step is about 96 packs for each of eight GPUs.
# It has only 0.6 distinct tokens for each parameter, and at that ratio eight passes still pay: see docs/scaling.md.
model:
  size: base
epochs: 8
batch: 24576
log_every: 10
validate_every: 200
save_every: 200
