"""The folder that one server's workers have in common with each other and with their parent."""

SHARED_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
"""Names the folder that workers share: for their metrics, and for the few files of our own."""
FAILURE_FILE = "failure"
"""Why the first workers could not start. They all meet the same fault, so it is reported once."""
