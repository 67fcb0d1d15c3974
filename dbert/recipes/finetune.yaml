# A model from --init, on a small corpus of your own. The model's size and form are those of --init.
epochs: 3
batch: 32
lr_by_size: {tiny: 1.0e-3, small: 3.0e-4, base: 5.0e-5, large: 3.0e-5}
warmup: 0.1
log_every: 20
save_every: 1000
