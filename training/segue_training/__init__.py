"""Training: from an event log to a bundle."""
