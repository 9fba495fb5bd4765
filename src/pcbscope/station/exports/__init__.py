"""Stored inspections in formats for other programs."""
