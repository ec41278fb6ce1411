"""The pipeline's fourth stage: how well each feature set predicts, with its influence values."""
