"""Memory and time of `zoo train` for one step, by the size of the corpus, with an empty cache and then a full one.

    python -m tools.benchmarks.corpus TEXT --megabytes 25 100 [--tokenizer words|HUB_ID] [--heads lm classify]

The corpus is TEXT over and over: as it is for `lm`, and as a CSV file of 50 words a row for `classify`.
"""

import argparse
import csv
import io
from pathlib import Path
from tempfile import TemporaryDirectory

from tokenizers import Tokenizer, models, pre_tokenizers

from .process import python

_WORDS_A_ROW = 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[25, 100])
    parser.add_argument("--tokenizer", default="words", help="`words` is a cheap one that splits at spaces")
    parser.add_argument("--heads", nargs="+", choices=["lm", "classify"], default=["lm", "classify"])
    options = parser.parse_args()
    text = options.text.read_text(encoding="utf-8")
    print("head      corpus MB  run     seconds  CPU seconds  peak MB  cache MB")
    for head in options.heads:
        for megabytes in options.megabytes:
            with TemporaryDirectory() as name:
                folder = Path(name)
                tokenizer = _word_tokenizer(text, folder) if options.tokenizer == "words" else options.tokenizer
                settings = ["model=gpt2-tiny", "model.vocab_size=50304", f"tokenizer={tokenizer}", f"head={head}"]
                settings += [f"data.train={_corpus(text, head, megabytes, folder)}", "train.max_steps=1"]
                for run in ("first", "second"):
                    command = "-m", "zoo", "train", *settings, "train.batch_size=4", f"out={folder / run}"
                    done = python(*command, environment={"ZOO_CACHE_DIR": name})
                    seconds, cpu, peak = done.seconds, done.cpu_seconds, done.memory / 1e6
                    cached = sum(path.stat().st_size for path in (folder / "examples").iterdir()) / 1e6
                    row = f"{head:<9} {megabytes:>9}  {run:<6} {seconds:>8.1f} {cpu:>12.1f} {peak:>8.0f} {cached:>9.0f}"
                    print(row, flush=True)


def _word_tokenizer(text: str, folder: Path) -> str:
    words = list(dict.fromkeys(["<unk>", *text.split()]))[:50_000]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.CharDelimiterSplit(" ")
    tokenizer.save(str(folder / "tokenizer.json"))
    return str(folder)


def _corpus(text: str, head: str, megabytes: int, folder: Path) -> Path:
    path, header = (folder / "corpus.txt", "") if head == "lm" else (folder / "corpus.csv", "text,label\n")
    if head == "classify":
        words, table = text.split(), io.StringIO()
        starts = enumerate(range(0, len(words), _WORDS_A_ROW))
        csv.writer(table).writerows((" ".join(words[start : start + _WORDS_A_ROW]), row % 2) for row, start in starts)
        text = table.getvalue()
    with path.open("wb") as file:
        file.write(header.encode())
        while file.tell() < megabytes * 1e6:
            file.write(text.encode())
    return path


if __name__ == "__main__":
    main()
