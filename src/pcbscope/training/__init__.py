"""From labelled images to a checked INT8 model file."""
