"""Built-in optimizers, each a plugin of its own."""
