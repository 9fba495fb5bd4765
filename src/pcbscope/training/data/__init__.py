"""Loads images and samples augmented batches."""
