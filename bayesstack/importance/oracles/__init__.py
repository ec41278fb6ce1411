"""The pipeline's third stage: each feature set's held-out predictions."""
