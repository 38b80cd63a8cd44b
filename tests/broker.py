"""Fixtures for tests on a real Kafka broker."""
