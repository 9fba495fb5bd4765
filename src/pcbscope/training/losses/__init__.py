"""The detection loss and its parts."""
