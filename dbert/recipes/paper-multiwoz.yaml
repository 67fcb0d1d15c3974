# MultiWOZ as the paper trains it. The paper gives no batch size and no length: those two are dbert's choice.
# It reports its best validation, which is what `dbert consolidate` takes.
model:
  size: small
  form: paper
  dropout: 0.1
objectives:
  contrast: 0
optimizer:
  name: adamw
epochs: 50
batch: 32
lr: 5.0e-5
warmup: 5000
decay: 1
log_every: 50
validate_every: 2000
validate_packs: 512
save_every: 2000
