"""What `prepare` can be asked to drop: test data, repeats, and the usual dross of dialogue corpora."""
