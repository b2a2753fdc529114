"""The training step that both APIs share."""
