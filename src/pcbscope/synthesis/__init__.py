"""Generated boards and synthesized defects, with exact labels."""
