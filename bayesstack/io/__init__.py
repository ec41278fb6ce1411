"""Results, models and checkpoints in files."""
