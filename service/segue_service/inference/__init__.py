"""Answering requests on the live version: the queue, the engine and reloading."""
