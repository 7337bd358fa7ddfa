"""ISDSRec in the paper's own, bidirectional form, which `--preset paper` trains."""
