"""Each interface timed beside its fastest peer. `python -m benchmarks` runs them all."""
