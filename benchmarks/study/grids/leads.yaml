# Why the default is what it is: one change to it at a time, for one epoch. It never reads the test split.
flags: --recipe dailydialog --model.size tiny --epochs 1 --ds_config fp32
variants:
  default: {lr: [2.0e-3]}
  no-copying: {flags: --model.copying false, lr: default}
  token-turns-0: {flags: --model.token_turns 0, lr: default}
  token-turns-2: {flags: --model.token_turns 2, lr: default}
  two-tables: {flags: --model.shared_embeddings false, lr: default}
  mur-0.1: {flags: --objectives.mur 0.1, lr: default}
  batch-64: {flags: --batch 64, lr: default}
