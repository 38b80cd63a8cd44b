"""The learner's worker loop and the HTTP API."""
