"""Training ISDSRec in the paper's own, bidirectional form."""
