# Products rounded to 6 exponent and 9 mantissa bits, and computed in fp32.
name: cbfloat16
mixed_precision: true
fp16_type: cbfloat16
