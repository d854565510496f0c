"""Every random stream is named, so that none depends on what ran before it."""

from hashlib import blake2b


def derive_seed(seed: int, *path: int | str) -> int:
    """A 63-bit seed for the stream at `path`, such as ("dropout", step, stage, micro_batch)."""
    digest = blake2b("/".join(map(str, (seed, *path))).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1
