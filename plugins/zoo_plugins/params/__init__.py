"""Cerebras params files: reading a section key by key, and the model that the `model` section describes."""
