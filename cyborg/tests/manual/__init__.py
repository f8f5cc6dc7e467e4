"""The manual, followed as a reader would."""
