"""Runs a model file on an image of any size, without PyTorch."""
