"""Encoders, decoder and objectives. Knows nothing of files, ranks or DeepSpeed."""
