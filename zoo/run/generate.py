"""Text generation with a cache of keys and values."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from tokenizers.decoders import DecodeStream
from torch import Tensor

from zoo.checkpoint import parse_json
from zoo.config.run import Generation
from zoo.data import Chat, Example, Message, Tokenizer
from zoo.errors import ZooError
from zoo.nn import Packed
from zoo.nn.cache import Cache
from zoo.run.drafts import Drafts
from zoo.run.job import Job
from zoo.seeds import derive_seed

# Tokens of the prompt that the decoder sees, so that it spells the reply's first space correctly.
_DECODER_CONTEXT = 4


class Generator:
    """A reply depends on the seed and on its prompt's number, and not on how prompts are batched."""

    def __init__(self, job: Job, settings: Generation) -> None:
        if job.task.output.kind != "next_token":
            raise ZooError(f"head={job.task.config.name} cannot generate text. Use a decoder trained with lm or sft.")
        self._job, self._settings, self._ends = job, settings, _end_tokens(job)
        # Guessing pays while arithmetic is to spare: not for several replies, in int8, or in a type that is slow.
        dtype, in_floats = job.runtime.dtype, job.config.precision.name != "int8"
        self._guesses = in_floats and (dtype == torch.float32 or job.runtime.backend.is_fast_at(dtype))

    def replies(self, prompts: Sequence[str | Sequence[Message]]) -> Iterator[tuple[int, str]]:
        """Text as it is produced, with the index of its prompt. A prompt is a text or a list of messages."""
        tokenizer, settings = self._job.tokenizer, self._settings
        chat = tokenizer.chat_template is not None if settings.chat is None else settings.chat
        if not chat and settings.system is None and all(isinstance(prompt, str) for prompt in prompts):
            return self.pieces([np.array(encoding.ids) for encoding in tokenizer.encodings(prompts, special=True)])
        system = [] if settings.system is None else [{"role": "system", "content": settings.system}]
        conversations = [[{"role": "user", "content": p}] if isinstance(p, str) else p for p in prompts]
        render = Chat(tokenizer).render
        encodings = tokenizer.encodings([render([*system, *messages], reply=True) for messages in conversations])
        return self.pieces([np.array(encoding.ids) for encoding in encodings], trim=True)

    def pieces(self, prompts: Sequence[np.ndarray], *, first: int = 0, trim: bool = False) -> Iterator[tuple[int, str]]:
        """The same for token ids. Prompts are numbered from `first`, and `trim` drops a reply's leading space."""
        limit, size = self._job.architecture.context_length, self._settings.batch_size
        replies = []
        for index, ids in enumerate(prompts):
            if not 0 < len(ids) < limit:
                raise ZooError(f"Prompt {first + index + 1} has {len(ids)} tokens. Give between 1 and {limit - 1}.")
            random = np.random.default_rng(derive_seed(self._job.config.seed, "generate", first + index))
            budget = min(self._settings.max_new_tokens, limit - len(ids))
            replies.append(_Reply(index, ids, budget, random, self._job.tokenizer, self._settings.stop))
        replies.sort(key=lambda reply: len(reply.prompt))
        for start in range(0, len(replies), size):
            begun = set()
            for index, piece in self._run(replies[start : start + size]):
                yield index, piece.removeprefix(" ") if trim and index not in begun else piece
                begun.add(index)

    def _run(self, replies: list["_Reply"]) -> Iterator[tuple[int, str]]:
        cache = Cache(max(len(reply.prompt) + reply.budget for reply in replies))
        tokens = Packed.of([Example(reply.prompt) for reply in replies]).wanting_pooled("last")
        guesses: list[int] = []
        while True:
            logits = self._job.executor.read_out(replace(tokens, cache=cache))
            for rows, guess in zip(logits.split(len(replies)), [*guesses, None], strict=True):
                chosen = self._choose(rows, replies)
                for reply, token in zip(replies, chosen, strict=True):
                    if piece := reply.add(None if token in self._ends else token):
                        yield reply.index, piece
                # The next logits hold only if the token that they follow is the one chosen.
                if chosen != [guess] or replies[0].done:
                    break
            going = [row for row, reply in enumerate(replies) if not reply.done]
            if not going:
                return
            if len(going) < len(replies):
                cache.keep(going)
                replies = [replies[row] for row in going]
            guesses = replies[0].guesses() if self._guesses and len(replies) == 1 else []
            ids = torch.tensor([chosen[row] for row in going] + guesses)
            lasts = torch.tensor([len(reply.prompt) + reply.length - 1 for reply in replies])
            positions, lengths = lasts + torch.arange(1 + len(guesses)), np.full(len(replies), 1 + len(guesses))
            tokens = Packed(ids, positions, torch.zeros_like(ids), lengths)

    def _choose(self, logits: Tensor, replies: Sequence["_Reply"]) -> list[int]:
        settings = self._settings
        if settings.temperature == 0:
            # On a CPU numpy finds it ten times as fast.
            return (logits.numpy() if logits.is_cpu else logits).argmax(1).tolist()
        scores, ids = logits.topk(min(settings.top_k or logits.shape[1], logits.shape[1]))
        reached = (scores.double() / settings.temperature).softmax(1).cumsum(1)
        # The nucleus ends with the token that brings the total up to `top_p`.
        nucleus = reached.gather(1, (reached[:, :-1] < settings.top_p).sum(1, keepdim=True))
        draws = reached.new_tensor([[reply.random.random()] for reply in replies]) * nucleus
        return ids.gather(1, torch.searchsorted(reached, draws))[:, 0].tolist()


class _Reply:
    """One prompt's reply. Text that may be the start of a stop text is held back until that is settled."""

    def __init__(
        self,
        index: int,
        prompt: np.ndarray,
        budget: int,
        random: np.random.Generator,
        tokenizer: Tokenizer,
        stops: Sequence[str],
    ) -> None:
        self.index, self.prompt, self.budget, self.random = index, prompt, budget, random
        self.length, self.done = 0, False
        self._backend, self._stops, self._held = tokenizer.backend, [stop for stop in stops if stop], ""
        self._decoder = DecodeStream(prompt[-_DECODER_CONTEXT:].tolist(), skip_special_tokens=True)
        self._drafts = Drafts(prompt.tolist())

    def guesses(self) -> list[int]:
        return self._drafts.guess()[: self.budget - self.length - 1]

    def add(self, token: int | None) -> str:
        """The text that this token, or the end, makes certain."""
        self.length += 1
        self.done = token is None or self.length == self.budget
        if token is not None:
            self._drafts.add(token)
        text = self._held + ("" if token is None else self._decoder.step(self._backend, token) or "")
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            self.done = True
            return text[: min(found)]
        open_ended = (start for start in range(len(text)) if any(stop.startswith(text[start:]) for stop in self._stops))
        certain = len(text) if self.done else next(open_ended, len(text))
        self._held = text[certain:]
        return text[:certain]


def joined(pieces: Iterable[tuple[int, str]], count: int) -> list[str]:
    replies = [""] * count
    for index, piece in pieces:
        replies[index] += piece
    return replies


def _end_tokens(job: Job) -> set[int]:
    assert job.checkpoint is not None
    generation = parse_json(job.checkpoint.files.get("generation_config.json", "{}"), "generation_config.json")
    named = [
        job.tokenizer.token_id("eos_token"),
        *(source.get("eos_token_id") for source in (generation, job.checkpoint.config)),
    ]
    return {token for value in named for token in (value if isinstance(value, list) else [value]) if token is not None}
