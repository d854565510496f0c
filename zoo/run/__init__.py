"""The jobs: train and evaluate."""
