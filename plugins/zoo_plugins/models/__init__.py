"""Built-in models, each a plugin of its own."""
