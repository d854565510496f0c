"""Executors own where weights, gradients and optimizer state live, and walk the stages."""
