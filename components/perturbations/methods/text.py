"""What happens to sentences as people type, dictate and scan them."""

from __future__ import annotations

import re
from random import Random
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field, model_validator

from proofmark.components.constraints import Constraints
from proofmark.components.lazy import torch
from proofmark.components.perturbations.perturbation import Kinds, Perturbation, Presets
from proofmark.components.perturbations.phrases import DISTRACTORS, HOMOPHONES, LOOK_ALIKES
from proofmark.components.registry import Needs
from proofmark.components.settings import OneOrMany
from proofmark.components.spelling import Typo, slips, typed

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.perturbations.draws import Draws
    from proofmark.components.perturbations.scene import Scene

_WORD = re.compile(r"\w+(?:['’]\w+)*")


class TextPerturbation(Perturbation):
    needs: ClassVar[Needs] = Needs(data=("text",))
    in_suite: ClassVar[Kinds] = ("text",)
    stays_valid: ClassVar[bool] = False

    @model_validator(mode="after")
    def _check_place(self) -> Self:
        if self.columns or self.stage != "before":
            raise ValueError(f"{self.method} acts on whole sentences, so it takes neither columns nor stage")
        return self

    def obstacle(self, scene: Scene) -> str | None:
        return None if scene.constraints == Constraints() else "The constraints are for numbers. Remove them."

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        from proofmark.components.data.sentences import decode, encode

        seeds = map(str, draws.integer(2**23, 2).tolist())
        made = [
            self.rewrite(each, level, Random(seed)) for each, seed in zip(decode(x.cpu()), seeds, strict=True)
        ]
        return torch.from_numpy(encode(made, x.shape[1]))

    def rewrite(self, sentence: str, level: float, random: Random) -> str:
        raise NotImplementedError


class WordPerturbation(TextPerturbation):
    """Changes a share of the words that it can change. A higher level keeps the changes of a lower one."""

    presets: ClassVar[Presets] = (0.05, 0.1, 0.2, 0.3, 0.5)
    strongest: ClassVar[float] = 1

    def changes(self, word: str, random: Random) -> list[str]:
        """What the word may become."""
        raise NotImplementedError

    def rewrite(self, sentence: str, level: float, random: Random) -> str:
        options = [(found.span(), self.changes(found[0], random)) for found in _WORD.finditer(sentence)]
        return _with_share(
            sentence, [Typo(*span, random.choice(new)) for span, new in options if new], level, random
        )


def _with_share(sentence: str, typos: list[Typo], share: float, random: Random) -> str:
    """The count is rounded at random, so that short sentences get their share too."""
    random.shuffle(typos)
    return typed(sentence, typos[: int(share * len(typos) + random.random())])


class Typos(WordPerturbation):
    """A letter is lost, doubled or swapped, or a neighbouring key is hit. The level is the share of words."""

    method: str = "typos"

    def changes(self, word: str, random: Random) -> list[str]:
        kinds = slips(word, (place for place, letter in enumerate(word) if letter.isalpha()))
        usable = [typos for kind, typos in kinds.items() if typos and (kind != "delete" or len(word) > 1)]
        return [typed(word, [random.choice(typos)]) for typos in usable]


class OcrErrors(WordPerturbation):
    """A scanner reads a look-alike, such as 1 for l or rn for m. The level is the share of words."""

    method: str = "ocr_errors"

    def changes(self, word: str, random: Random) -> list[str]:
        return [
            typed(word, [Typo(*found.span(), read)])
            for printed, read in LOOK_ALIKES
            if printed in word
            for found in re.finditer(printed, word)
        ]


class Casing(WordPerturbation):
    """A word is in capitals, in small letters or capitalised. The level is the share of words."""

    presets: ClassVar[Presets] = (0.1, 0.2, 0.4, 0.7, 1.0)
    method: str = "casing"

    def changes(self, word: str, random: Random) -> list[str]:
        return sorted({word.upper(), word.lower(), word.capitalize()} - {word})


class Homophones(WordPerturbation):
    """An English word becomes one that sounds alike. The level is the share of the words that have one."""

    presets: ClassVar[Presets] = Casing.presets
    method: str = "homophones"

    def changes(self, word: str, random: Random) -> list[str]:
        spelt = str.upper if word.isupper() else str.capitalize if word[0].isupper() else str
        return [spelt(other) for other in HOMOPHONES.get(word.lower().replace("’", "'"), ())]


class Spacing(TextPerturbation):
    """A word is split, joined to the next or followed by two spaces. The level is the share of words."""

    presets: ClassVar[Presets] = WordPerturbation.presets
    strongest: ClassVar[float] = 1
    method: str = "spacing"

    def rewrite(self, sentence: str, level: float, random: Random) -> str:
        typos = []
        for start, end in (found.span() for found in _WORD.finditer(sentence)):
            options = [Typo(end, end + 1, ""), Typo(end, end, " ")] if sentence[end : end + 1] == " " else []
            if end - start > 1:
                cut = random.randrange(start + 1, end)
                options.append(Typo(cut, cut, " "))
            typos += [random.choice(options)] if options else []
        return _with_share(sentence, typos, level, random)


class Distractors(TextPerturbation):
    """Sentences that are beside the point come before or after the text. The level is their number."""

    presets: ClassVar[Presets] = (1, 2, 3, 4, 5)
    strongest: ClassVar[float] = 5
    method: str = "distractors"
    sentences: Annotated[
        tuple[Annotated[str, Field(min_length=1, max_length=75)], ...], Field(min_length=1), OneOrMany
    ] = DISTRACTORS
    """To draw from. Give your own for another language, or where these would bear on the label."""

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if any(level % 1 for level in self.levels):
            raise ValueError("the levels of distractors count sentences, so they are whole numbers")
        return self

    def rewrite(self, sentence: str, level: float, random: Random) -> str:
        drawn = random.sample(self.sentences, len(self.sentences)) * int(level)
        for other in drawn[: int(level)]:
            sentence = f"{other} {sentence}" if random.random() < 0.5 else f"{sentence} {other}"
        return sentence
