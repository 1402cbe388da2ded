"""Turns texts into token numbers and an attention mask, with a Hugging Face tokenizer."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from firma_net.errors import InputError

INPUT_NAMES = ("input_ids", "attention_mask")


@functools.lru_cache(maxsize=1)
def load_tokenizer(name: str) -> "Tokenizer":
    return Tokenizer(name)


class Tokenizer:
    def __init__(self, name: str) -> None:
        """`name` is a model's on the Hugging Face Hub, or a folder with a tokenizer.json."""
        try:
            import tokenizers
        except ImportError:
            raise InputError("data.text needs the extra: pip install 'firma-net[text]'") from None
        file = Path(name, "tokenizer.json")
        try:
            load = tokenizers.Tokenizer
            self._tokenizer = load.from_file(str(file)) if file.is_file() else load.from_pretrained(name)
        except Exception as error:  # the library raises nothing narrower
            raise InputError(f"data.tokenizer '{name}' cannot be loaded: {error}") from error
        self._tokenizer.no_padding()
        self.vocabulary: int = self._tokenizer.get_vocab_size()

    def encode(self, texts: Sequence[str], most: int) -> NDArray[np.int64]:
        """Of shape (texts, 2, tokens). Long texts are cut, and the others padded to the longest."""
        self._tokenizer.enable_truncation(most)
        encoded = [encoding.ids for encoding in map(self._tokenizer.encode, texts)]
        x = np.zeros((len(texts), 2, max(2, *map(len, encoded))), np.int64)
        for row, ids in zip(x, encoded, strict=True):
            row[0, : len(ids)], row[1, : len(ids)] = ids, 1
        return x

    def decode(self, token: int) -> str:
        return str(self._tokenizer.decode([token], skip_special_tokens=False))
