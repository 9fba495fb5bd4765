"""Geometric checks of a copper mask against the reference."""
