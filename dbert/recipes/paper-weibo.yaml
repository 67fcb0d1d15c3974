# Weibo as the paper trains it. The paper gives no batch size and no length: those two are dbert's choice.
init: bert-base-chinese
model:
  size: base
  form: paper
  dropout: 0.1
objectives:
  contrast: 0
optimizer:
  name: adamw
epochs: 1
batch: 256
lr: 5.0e-5
warmup: 5000
decay: 1
log_every: 50
validate_every: 2000
validate_packs: 512
save_every: 2000
