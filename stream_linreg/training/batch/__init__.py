"""Fitting and judging models on rows that can be read more than once."""
