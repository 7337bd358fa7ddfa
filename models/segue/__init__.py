"""Next-item recommendation from a trained bundle."""
