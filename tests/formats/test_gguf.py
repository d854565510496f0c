import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from tokenizers import decoders, models, normalizers, processors, trainers

from conversions import assert_reads_as, convert, opened
from support import TEXTS, reference
from zoo import ZooError
from zoo.data import Tokenizer

gguf = pytest.importorskip("gguf")
needs_llama = pytest.mark.skipif(not shutil.which("llama-debug"), reason="llama.cpp is not on PATH")
EXACT = ["-t", "1", "-c", "256", "--no-warmup", "-fa", "off", "-ctk", "f32", "-ctv", "f32"]
TEXT = "It drags on: 12345 cups of tea, naïve  ☕\nwow"
ROPE = {"rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 75}
MODELS = {
    "gpt2": ("gpt2", {"tie_word_embeddings": False}),
    "llama": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 16}),
    "linear": ("llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 100.0, "factor": 2.0}}),
    "yarn": ("llama", {"rope_parameters": {"rope_type": "yarn", **ROPE}}),
    "llama3": (
        "llama",
        {
            "max_position_embeddings": 16384,
            "rope_parameters": ROPE
            | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
            | {"original_max_position_embeddings": 8192, "rope_theta": 500000.0},
        },
    ),
    "mistral": ("mistral", {"sliding_window": None}),
    "qwen2": ("qwen2", {"use_sliding_window": False}),
    "qwen3": ("qwen3", {}),
}


def llama(program, *arguments):
    done = subprocess.run(
        [f"llama-{program}", *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL, errors="replace"
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


def bare(source, *options):
    """A file with nothing of zoo's in it or beside it, as other converters write them."""
    convert(source, "folder", "--to", "gguf", "--verify", *options)
    return str(Path("folder/model.gguf").rename("bare.gguf"))


@pytest.mark.parametrize("case", MODELS)
def test_the_metadata_alone_describes_the_model(case):
    model = reference(MODELS[case][0], "lm", **MODELS[case][1])
    assert_reads_as(bare("reference"), model)
    assert Tokenizer.from_files(opened("back").files).backend.encode(TEXT).ids == (
        Tokenizer.of_bytes(causal=True).backend.encode(TEXT).ids
    )


@needs_llama
@pytest.mark.parametrize("case", MODELS)
def test_llama_cpp_gives_the_same_logits(case):
    model = reference(MODELS[case][0], "lm", **MODELS[case][1])
    convert("reference", "a.gguf")
    llama("debug", "-m", "a.gguf", "-p", TEXT, "--save-logits", *EXACT)
    expected = model(torch.tensor([Tokenizer.of_bytes(causal=True).backend.encode(TEXT).ids])).logits[0, -1]
    # Its GELU is a table of 16-bit values.
    tolerance = 5e-3 if case == "gpt2" else 2e-4
    np.testing.assert_allclose(np.fromfile("data/llamacpp-a.bin", np.float32), expected.detach(), atol=tolerance)


@needs_llama
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_llama_cpp_generates_the_same_text_from_real_models(name):
    if not isinstance(weights := try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip(f"{name} is not cached")
    folder, prompt = Path(weights).parent, "In 1969, the naïve crew of Apollo 11"
    convert(folder, "a.gguf", "--dtype", "f32")
    text = llama("completion", "-m", "a.gguf", "-p", prompt, "-n", "20", "--temp", "0", "-no-cnv", *EXACT)
    Path("a.gguf").unlink()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ids = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=20, do_sample=False)
    assert text.strip() == tokenizer.decode(ids[0]).strip()


@pytest.mark.parametrize("dtype", ["f16", "bf16", "q8_0"])
def test_matrices_take_the_type_and_vectors_stay_exact(dtype):
    model = reference("gpt2", "lm")
    convert("reference", "a.gguf", "--dtype", dtype, "--verify")
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader("a.gguf").tensors}
    kind, matrix = (
        gguf.GGMLQuantizationType[dtype.upper()],
        model.transformer.h[1].attn.c_proj.weight.detach().numpy().T,
    )
    assert stored["blk.1.attn_output.weight"].tensor_type == kind
    assert stored["blk.1.attn_output.weight"].data.tobytes() == gguf.quants.quantize(matrix.copy(), kind).tobytes()
    np.testing.assert_array_equal(stored["position_embd.weight"].data, model.transformer.wpe.weight.detach())
    np.testing.assert_array_equal(stored["output_norm.bias"].data, model.transformer.ln_f.bias.detach())
    assert "output.weight" not in stored
    if shutil.which("llama-debug"):
        llama("debug", "-m", "a.gguf", "-p", "a", "--save-logits", *EXACT)
        expected = model(torch.tensor([Tokenizer.of_bytes(causal=True).backend.encode("a").ids])).logits[0, -1]
        np.testing.assert_allclose(np.fromfile("data/llamacpp-a.bin", np.float32), expected.detach(), atol=0.2)


def sentence_pieces():
    trained = tokenizers.Tokenizer(models.BPE())
    trained.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    trained.train_from_iterator(TEXTS, trainers.BpeTrainer(vocab_size=70, show_progress=False))
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *sorted(trained.get_vocab())]
    merges = list(map(tuple, json.loads(trained.to_str())["model"]["merges"]))
    built = tokenizers.Tokenizer(
        models.BPE({t: n for n, t in enumerate(tokens)}, merges, unk_token="<unk>", byte_fallback=True)
    )
    built.add_special_tokens(tokens[:3])
    built.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    built.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return built


def byte_pairs(digits):
    pattern = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|" + digits
    pattern += r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    steps, built = tokenizers.pre_tokenizers, tokenizers.Tokenizer(models.BPE())
    built.pre_tokenizer = steps.Sequence(
        [steps.Split(tokenizers.Regex(pattern), "isolated"), steps.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    built.decoder = decoders.ByteLevel()
    options = {
        "initial_alphabet": steps.ByteLevel.alphabet(),
        "special_tokens": ["<|endoftext|>"],
        "show_progress": False,
    }
    built.train_from_iterator([*TEXTS, "123 45 345"], trainers.BpeTrainer(vocab_size=330, **options))
    return built


@pytest.mark.parametrize("build", [sentence_pieces, lambda: byte_pairs(r"\p{N}{1,3}"), lambda: byte_pairs(r"\p{N}")])
def test_the_tokenizer_and_chat_template_travel_in_the_metadata(build):
    reference("llama", "lm", vocab_size=340)
    original, template = build(), "{% for m in messages %}{{ m.content }}{% endfor %}"
    for name, text in Tokenizer(original, {"chat_template": template}).files().items():
        Path("reference", name).write_text(text)
    back, expected = Tokenizer.from_files(opened(bare("reference")).files), original.encode(TEXT).ids
    assert (back.backend.encode(TEXT).ids, back.chat_template) == (expected, template)
    assert back.backend.decode(expected) == TEXT
    if shutil.which("llama-tokenize"):
        assert json.loads(llama("tokenize", "-m", "bare.gguf", "-p", TEXT, "--ids", "--log-disable")) == expected


@pytest.mark.parametrize(
    ("family", "settings", "options", "message"),
    [
        ("mistral", {}, [], "sliding_window=5"),
        ("gpt2", {"activation_function": "relu"}, [], "activation_function='relu'"),
        ("qwen3", {"attention_bias": True}, [], "biases"),
        ("llama", {}, ["--dtype", "q8_0"], "blk.0.ffn_down.weight has rows of 48"),
    ],
)
def test_what_gguf_cannot_express_is_named(family, settings, options, message):
    reference(family, "lm", **settings)
    with pytest.raises(ZooError, match=message):
        convert("reference", "a.gguf", *options)
