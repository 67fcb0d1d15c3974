"""Defines the encoders, the decoder and the objectives. It knows nothing of files, ranks or DeepSpeed."""
