"""Built-in backends, each a plugin of its own."""
