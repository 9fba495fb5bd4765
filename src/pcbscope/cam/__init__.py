"""Reads fabrication data. Lengths are in mm of the board frame until `rendering` maps them to the reference frame."""
