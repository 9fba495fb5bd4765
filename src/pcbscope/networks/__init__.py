"""YOLOv8 in PyTorch, built from typed variants."""
