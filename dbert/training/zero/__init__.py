"""The optimizer step, and all that knows DeepSpeed."""
