"""A checkpoint's tokenizer, and the text of tokens that come one at a time."""

import re
from collections.abc import Sequence
from pathlib import Path

import tokenizers

from megaloom.checkpoint import read_json
from megaloom.errors import InputError

_PARTIAL = "\N{REPLACEMENT CHARACTER}"
# Byte-level vocabularies write a printable byte as itself, and the others as the characters from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + index): byte for index, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        try:
            self._inner = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        except Exception as error:  # the library has no type of its own
            raise InputError(f"{folder}/tokenizer.json: {error}") from None
        self._inner.no_truncation()
        self._inner.no_padding()
        self.config = read_json(folder / "special_tokens_map.json") | read_json(folder / "tokenizer_config.json")
        # As in transformers, the config may add tokens.
        added = {int(token): value for token, value in (self.config.get("added_tokens_decoder") or {}).items()}
        missing = [added[token] for token in sorted(added) if self._inner.id_to_token(token) is None]
        self._inner.add_tokens([tokenizers.AddedToken(**value) for value in missing])
        self.special_tokens: dict[str, str] = {
            name: value["content"] if isinstance(value, dict) else value
            for name, value in self.config.items()
            if name.endswith("_token") and isinstance(value, str | dict)
        }

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError("the text is not valid Unicode") from None
        # Unlike encode, this lets other threads run.
        return list(self._inner.encode_batch_fast([text], add_special_tokens=add_special_tokens)[0].ids)

    def decode(self, tokens: Sequence[int], skip_special_tokens: bool = True) -> str:
        return str(self._inner.decode(tokens, skip_special_tokens))

    def is_special(self, token: int) -> bool:
        return self.decode([token]) != self.decode([token], skip_special_tokens=False)

    def id_of(self, piece: str) -> int | None:
        token: int | None = self._inner.token_to_id(piece)
        return token

    def byte_level(self, token: int) -> bytes:
        """Of a vocabulary that is spelt in bytes. Any other raises KeyError."""
        return bytes(_BYTE_OF[letter] for letter in self._inner.id_to_token(token) or "")

    def bytes_of(self, token: int) -> bytes:
        """Which may be a part of a character. A model may have more rows than its tokenizer has tokens."""
        piece = self._inner.id_to_token(token) or ""
        if byte := re.fullmatch(r"<0x([0-9A-F]{2})>", piece):
            return bytes.fromhex(byte[1])
        text = self.decode([token], skip_special_tokens=False)
        if _PARTIAL in text and all(letter in _BYTE_OF for letter in piece):
            return self.byte_level(token)
        return (piece.replace("▁", " ") if piece.startswith("▁") else text).encode()


class Detokenizer:
    """A token's text depends on those before it, so each is decoded after a few that have been given out already."""

    _MOST_CONTEXT = 8
    _MOST_PENDING = 64  # of bytes that never become a character

    def __init__(
        self,
        tokenizer: Tokenizer,
        before: Sequence[int] = (),
        skip_special_tokens: bool = True,
        marks: Sequence[str] = (),
    ) -> None:
        """`marks` are kept even if they are special tokens."""
        self._tokenizer, self._skips = tokenizer, skip_special_tokens
        self._marks = {tokenizer.id_of(mark) for mark in marks}
        tails = (list(before[-count:]) for count in range(1, self._MOST_CONTEXT + 1))
        self._restart(next((tail for tail in tails if (text := self._decode(tail)) and _PARTIAL not in text), []))

    def push(self, token: int) -> str:
        """The characters that this token completes."""
        self._pending.append(token)
        text = self._decode(self._context + self._pending)
        if text.endswith(_PARTIAL) and len(self._pending) < self._MOST_PENDING:
            new = text.rstrip(_PARTIAL)[self._given :]
            self._given += len(new)
            return new
        new = text[self._given :]
        self._restart(self._pending if new else self._context)
        return new

    def finish(self) -> str:
        return self._decode(self._context + self._pending)[self._given :]

    def _decode(self, tokens: list[int]) -> str:
        if not self._skips or self._marks.isdisjoint(tokens):
            return self._tokenizer.decode(tokens, self._skips)
        kept = [token for token in tokens if token in self._marks or not self._tokenizer.is_special(token)]
        return self._tokenizer.decode(kept, skip_special_tokens=False)

    def _restart(self, context: list[int]) -> None:
        self._context = context
        self._pending: list[int] = []
        self._given = len(self._decode(context))
