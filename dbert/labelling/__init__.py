"""Fine-tunes a pretrained model on labels, with the `Trainer` of transformers, and labels dialogues with the result."""
