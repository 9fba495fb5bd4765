"""Labelled boards: the public data sets and generated ones."""
