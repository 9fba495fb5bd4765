"""Compares a capture with its aligned reference, pixel by pixel."""
