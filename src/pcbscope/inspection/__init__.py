"""From an image file to a verdict."""
