# The paper's Tables 2 to 4, at a scale for two cores. Its rates and depths suit the tiny size.
flags: --recipe dailydialog --model.size tiny --epochs 2 --ds_config fp32
split: test
variants:
  default: {lr: [1.0e-3, 2.0e-3, 4.0e-3], seeds: 3}
  paper: {flags: --model.form paper, lr: [1.0e-3, 2.0e-3, 4.0e-3], seeds: 3}

  # Table 2
  bart: {baseline: bart, lr: [1.5e-3, 3.0e-3, 6.0e-3]}
  gpt2: {baseline: gpt2, lr: [1.5e-3, 3.0e-3, 6.0e-3]}
  context-pretrain: {baseline: context-pretrain, lr: [2.0e-3, 3.0e-3, 4.0e-3]}
  paper-nug: {flags: --model.form paper --objectives.mur 0 --objectives.duor 0, lr: paper}
  paper-nug-mur: {flags: --model.form paper --objectives.duor 0, lr: paper}
  paper-nug-duor: {flags: --model.form paper --objectives.mur 0, lr: paper}

  # Table 3 has a context encoder of half, 1.5 and 2 times the depth of the other networks.
  paper-1-layer: {flags: --model.form paper --model.context_layers 1, lr: paper}
  paper-3-layers: {flags: --model.form paper --model.context_layers 3, lr: paper}
  paper-4-layers: {flags: --model.form paper --model.context_layers 4, lr: paper}

  # Table 4
  paper-nug-retrieval: {flags: --model.form paper --objectives.duor 0 --objectives.mur_task retrieval, lr: paper}
  paper-nug-classification: {flags: --model.form paper --objectives.mur 0 --objectives.duor_task classification, lr: paper}
