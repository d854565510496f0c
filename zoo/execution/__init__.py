"""Where weights, gradients and optimizer state live, and the walk through the stages. Start at `executor.py`."""
