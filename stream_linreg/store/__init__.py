"""Durable checkpoints and snapshots, in a directory or an object store."""
