"""The pipeline's first stage: cross-fitted curves of the event and of censoring."""
