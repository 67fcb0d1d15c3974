# How the default was chosen: one change to it at a time, for one epoch. It never reads the test split.
flags: --recipe dailydialog --model.size tiny --epochs 1
variants:
  default: {lr: [2.0e-3]}
  no-speakers: {flags: --model.speakers false, lr: [2.0e-3]}
