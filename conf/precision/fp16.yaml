# Products in fp16, with a dynamic loss scale.
name: fp16
mixed_precision: true
fp16_type: float16
