"""The jobs: train, evaluate, predict and generate."""
