"""The last stage: what a request does to a model's list. `steering.py` has the steps in order."""
