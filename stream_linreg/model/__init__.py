"""The immutable model, its snapshot and its exports."""
