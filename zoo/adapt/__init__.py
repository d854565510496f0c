"""LoRA, compression and selective gradients, applied to any model from outside."""
