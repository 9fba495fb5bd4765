"""The reference of a design, and its prepared file."""
