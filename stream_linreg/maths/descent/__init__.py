"""Optimisers that minimise an objective by passes over its rows."""
