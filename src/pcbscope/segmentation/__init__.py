"""Converts a capture to a copper mask."""
