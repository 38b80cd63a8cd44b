"""Moments, losses and solvers on plain arrays."""
