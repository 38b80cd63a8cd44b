"""The process that learns from a log, checkpoints, and publishes versions."""
