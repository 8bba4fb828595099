"""Trains byte-level BPE with another library:  trainer_peer.py gigabpe|tokenizers CORPUS SIZE OUT.json"""

import re
import sys
from pathlib import Path


def documents(path):
    """`tokenizers` reads a file a line at a time. Cut before a space that follows a letter, the words stay whole."""
    text, start = Path(path).read_bytes(), 0
    while start < len(text):
        cut = re.compile(rb"(?<=[a-z]) ").search(text, start + 100_000)
        end = cut.start() if cut else len(text)
        yield text[start:end].decode()
        start = end


def main():
    peer, corpus, size, out = sys.argv[1:]
    if peer == "gigabpe":
        import gigabpe

        gigabpe.train_tokenizer([corpus], int(size), out, pretokenizer="bytelevel", min_frequency=2)
        return
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "min_frequency": 2, "show_progress": False}
    tokenizer.train_from_iterator(documents(corpus), trainers.BpeTrainer(vocab_size=int(size), **options))
    tokenizer.save(out)


if __name__ == "__main__":
    main()
