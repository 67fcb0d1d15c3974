# The paper's Tables 2 to 4, at a scale for two cores. Its rates and depths suit the tiny size.
flags: --recipe dailydialog --model.size tiny --epochs 0.5 --ds_config fp32 --objectives.contrast 0
variants:
  default: {lr: [2.0e-3]}
  hierarchy: {flags: --model.token_turns 0, lr: default}
  # Table 2's models, all with dbert's optimizer
  paper: {flags: --model.form paper, lr: [5.0e-4, 2.0e-3]}
  gpt2: {baseline: gpt2, lr: [2.0e-3]}
  context-pretrain: {baseline: context-pretrain, lr: [2.0e-3]}
  # These two need four times as long to learn to use their context.
  paper-longer: {flags: --model.form paper --epochs 2 --warmup 0.1, lr: [1.0e-3]}
  bart-longer: {baseline: bart, flags: --epochs 2 --warmup 0.1, lr: [1.0e-3]}

  # Table 2's objectives, Table 3's depths of the context encoder, and Table 4's alternatives
  nug: {flags: --objectives.mur 0 --objectives.duor 0, lr: default}
  nug-mur: {flags: --objectives.duor 0, lr: default}
  nug-duor: {flags: --objectives.mur 0, lr: default}
  4-layers: {flags: --model.context_layers 4, lr: default}
  nug-retrieval: {flags: --objectives.duor 0 --objectives.mur_task retrieval, lr: default}
  nug-classification: {flags: --objectives.mur 0 --objectives.duor_task classification, lr: default}

  # The same where the decoder sees only a vector for each turn, as in the paper
  hierarchy-nug: {flags: --model.token_turns 0 --objectives.mur 0 --objectives.duor 0, lr: default}
  hierarchy-nug-mur: {flags: --model.token_turns 0 --objectives.duor 0, lr: default}
  hierarchy-nug-duor: {flags: --model.token_turns 0 --objectives.mur 0, lr: default}
  hierarchy-4-layers: {flags: --model.token_turns 0 --model.context_layers 4, lr: default}
  hierarchy-nug-retrieval: {flags: --model.token_turns 0 --objectives.duor 0 --objectives.mur_task retrieval, lr: default}
  hierarchy-nug-classification: {flags: --model.token_turns 0 --objectives.mur 0 --objectives.duor_task classification, lr: default}
