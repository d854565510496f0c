"""Built-in heads, each a plugin of its own."""
