"""The primary Hydra config, the groups that the core fixes, and the built-in recipes."""
