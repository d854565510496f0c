# For inference: the blocks' products in 8-bit integers, and the rest as under auto.
name: int8
