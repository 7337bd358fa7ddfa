"""The parts of EPIC's training that only the paper's own form has."""
