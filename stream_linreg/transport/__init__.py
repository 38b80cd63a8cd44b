"""Kafka and the local log, behind one small interface."""
