"""Exports a checkpoint as a model file."""
