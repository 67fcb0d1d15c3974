"""Engine, loop and monitoring. The only importer of DeepSpeed."""
