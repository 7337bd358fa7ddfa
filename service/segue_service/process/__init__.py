"""Starts uvicorn."""
