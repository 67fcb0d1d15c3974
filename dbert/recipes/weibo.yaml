# Weibo, 15.5 million samples, at the paper's size for it. A step is about 256 packs.
model:
  size: base
epochs: 3
batch: 8192
lr_by_size: {tiny: 2.0e-3, small: 1.0e-3, base: 3.0e-4}
warmup: 0.1
log_every: 10
validate_every: 500
save_every: 500
