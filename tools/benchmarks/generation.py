"""`zoo generate` prints text and no figures, so this times the API that it calls, and writes result.json.

Its arguments are the checkpoint, the file of prompts, the folder to write to, and overrides.
"""

import json
import sys
import time
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import zoo


def main(checkpoint: str, path: str, out: str, *overrides: str) -> None:
    model = zoo.load(checkpoint, *overrides)
    prompts = [json.loads(line)["instruction"] for line in Path(path).read_text(encoding="utf-8").splitlines()]
    started = time.perf_counter()
    texts = model.generate(prompts)
    seconds = time.perf_counter() - started
    tokenizer = Tokenizer.from_file(hf_hub_download(checkpoint, "tokenizer.json"))
    tokens = sum(len(tokenizer.encode(text)) for text in texts)
    memory = torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else None
    Path(out).mkdir()
    Path(out, "result.json").write_text(json.dumps({"tokens": tokens, "seconds": seconds, "peak_memory_bytes": memory}))


if __name__ == "__main__":
    main(*sys.argv[1:])
