# bf16 where the backend is fast at it, otherwise fp32.
name: auto
