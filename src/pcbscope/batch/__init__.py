"""Inspects many images, on local processes or a Ray cluster, and returns the results in order."""
