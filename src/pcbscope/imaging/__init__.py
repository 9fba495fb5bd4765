"""Image decoding and image operations that know nothing of references or models."""
