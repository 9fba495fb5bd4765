"""Finds each instance of a reference in an image. The entry point is `locator.locate_boards`."""
