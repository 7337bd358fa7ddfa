"""EPIC's backbone in the paper's own form, which `--preset paper` trains."""
