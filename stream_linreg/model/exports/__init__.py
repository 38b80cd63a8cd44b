"""A snapshot in formats that score without this package."""
