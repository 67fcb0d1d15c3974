# Why the default is what it is: one change to it at a time, for half an epoch.
flags: --recipe dailydialog --model.size tiny --epochs 0.5 --ds_config fp32 --objectives.contrast 0
variants:
  default: {lr: [2.0e-3]}
  adamw: {flags: --optimizer.name adamw, lr: [2.0e-3]}
  no-ngrams: {flags: --model.ngram_rows 0, lr: default}
  gelu: {flags: --model.activation gelu, lr: default}
  no-qk-norm: {flags: --model.qk_norm false, lr: default}
  no-rotary: {flags: --model.rotary false, lr: default}
  biases: {flags: --model.biases true, lr: default}
  no-constant-phase: {flags: --decay 1, lr: default}
