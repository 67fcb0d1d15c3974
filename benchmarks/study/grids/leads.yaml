# How the default was chosen: one change at a time, for one epoch. It never reads the test split.
flags: --recipe dailydialog --model.size tiny --epochs 1
variants:
  default: {lr: [2.0e-3]}
  two-tables: {flags: --model.shared_embeddings false, lr: default}
  mur-0.1: {flags: --objectives.mur 0.1, lr: default}
  batch-44: {flags: --batch 44, lr: default}
