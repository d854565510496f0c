"""A plugin-based model zoo. Plugins import `zoo.api`, `zoo.nn`, `zoo.data` and `zoo.checkpoint`."""
