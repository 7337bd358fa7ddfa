"""Training ISDSRec."""
