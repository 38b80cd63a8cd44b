"""Faults dealt to real workers on a real broker, and an oracle that checks what they learned."""
