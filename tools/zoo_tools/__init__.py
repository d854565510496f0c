"""Commands that work on checkpoints and on foreign config files."""
