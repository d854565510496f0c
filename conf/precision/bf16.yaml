# Products in bf16. Master weights, norms and the residual stream stay in fp32.
name: bf16
mixed_precision: true
fp16_type: bfloat16
