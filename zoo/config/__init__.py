"""Typed records, their composition by Hydra, and their validation. Nothing here imports torch."""
