"""Finds marks in text that arrives in pieces."""

from collections.abc import Iterable


class Scanner:
    """Lets text through up to the first of some marks. It holds back an end that may be the beginning of one."""

    def __init__(self, marks: Iterable[str]) -> None:
        self._marks = [mark for mark in marks if mark]
        self._initials = {mark[0] for mark in self._marks}
        self.held = ""

    def feed(self, text: str) -> tuple[str, str, str]:
        """As str.partition: what is certain to come before a mark, and if one was found, the mark and the rest."""
        text, self.held = self.held + text, ""
        if self._initials.isdisjoint(text):
            return text, "", ""
        # That which ends first, so that the result does not depend on how the text was cut.
        if found := [mark for mark in self._marks if mark in text]:
            return text.partition(min(found, key=lambda mark: (text.index(mark) + len(mark), -len(mark))))
        starts = (at for at, letter in enumerate(text) if letter in self._initials)
        cut = next((at for at in starts if any(mark.startswith(text[at:]) for mark in self._marks)), len(text))
        self.held = text[cut:]
        return text[:cut], "", ""


class Trimmer:
    """Drops the white space at both ends of a text."""

    def __init__(self) -> None:
        self._gap: str | None = None  # until the first word

    def feed(self, text: str) -> str:
        text = text.lstrip() if self._gap is None else self._gap + text
        words = text.rstrip()
        if text:
            self._gap = text[len(words) :]
        return words
