"""Models that take sentences: Hugging Face classifiers, Python functions, and ONNX with a text input."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from proofmark.components.data.dataset import Dataset, Feature
from proofmark.components.data.sentences import decode
from proofmark.components.errors import InputError
from proofmark.components.models.guards import blamed
from proofmark.components.models.source import CallableSource, Signature, Source

BATCH_TOKENS = {"cpu": 1024, "cuda": 16384}
_NO_LIMIT = 10**6
"""A tokenizer that knows of no limit on the length states a huge one."""

Answer = Callable[[list[str]], Any]


class SentenceSource(Source):
    """Hands the model strings, each distinct one once."""

    def __init__(self, answer: Answer, format: str, files: tuple[Path, ...], signature: Signature) -> None:
        super().__init__(format, files, replace(signature, shape=None, text=True))
        self.answer = answer

    def run(self, x: np.ndarray) -> np.ndarray:
        row_of: dict[str, int] = {}
        rows = [row_of.setdefault(sentence, len(row_of)) for sentence in decode(x)]
        with blamed("The model fails on a list of sentences"):
            answers = self.answer(list(row_of))
        with blamed("The model must answer a list of sentences with a row of scores for each"):
            scores = answers.numpy(force=True) if isinstance(answers, torch.Tensor) else answers
            scores = np.atleast_1d(np.asarray(scores, np.float32))
        if len(scores) != len(row_of):
            raise InputError(f"The model answers {len(row_of)} sentence(s) with shape {scores.shape}.")
        return scores[rows]


class _Transformer:
    """Sorts by length, so that little is padded. Sentences with the same tokens are run once."""

    def __init__(self, network: Any, tokenizer: Any) -> None:
        self.network, self._tokenizer = network.float().eval(), tokenizer
        places = getattr(network.config, "max_position_embeddings", None) or _NO_LIMIT
        # RoBERTa's family keeps its first two positions for padding.
        self._longest = tokenizer.model_max_length if tokenizer.model_max_length <= places else places - 2
        self._pads = tokenizer.pad_token_id is not None and network.config.pad_token_id is not None

    @torch.inference_mode()
    def __call__(self, sentences: list[str]) -> np.ndarray:
        tokens = list(
            map(tuple, self._tokenizer(sentences, truncation=True, max_length=self._longest).input_ids)
        )
        scores: dict[tuple[int, ...], np.ndarray] = {}
        for batch in self._batches(sorted(dict.fromkeys(tokens), key=len, reverse=True)):
            padded = self._tokenizer.pad(
                {"input_ids": list(map(list, batch))},
                padding=self._pads,
                padding_side="right",
                return_tensors="pt",
            )
            logits = self.network(**padded.to(self.network.device)).logits
            scores.update(zip(batch, logits.numpy(force=True), strict=True))
        return np.stack([scores[each] for each in tokens])

    def _batches(self, longest_first: list[tuple[int, ...]]) -> Iterator[list[tuple[int, ...]]]:
        start, room = 0, BATCH_TOKENS[self.network.device.type] * self._pads
        while start < len(longest_first):
            length = len(longest_first[start])
            batch = longest_first[start : start + max(1, room // max(1, length))]
            batch = [each for each in batch if len(each) >= 0.75 * length]
            yield batch
            start += len(batch)


def from_transformer(network: Any, tokenizer: Any, files: tuple[Path, ...]) -> Source:
    if network.config.problem_type == "multi_label_classification":
        raise InputError(
            "The model gives several labels at once. Pass a Python function that returns the score of one."
        )
    labels = network.config.id2label
    classes = tuple(labels[index] for index in range(len(labels))) if len(labels) > 1 else ()
    answer = _Transformer(network, tokenizer)
    return SentenceSource(answer, "Hugging Face text model", files, Signature(classes=classes))


def from_pipeline(pipeline: Any) -> Source:
    """Works on a copy, so that the user's model stays as it is."""
    if not type(pipeline.model).__name__.endswith("ForSequenceClassification") or "zero" in pipeline.task:
        raise InputError(f"A pipeline for {pipeline.task} is not read. Pass one for text-classification.")
    return from_transformer(deepcopy(pipeline.model).cpu(), deepcopy(pipeline.tokenizer), ())


def taking_sentences(source: Source, data: Dataset, device: str) -> Source:
    """For text data, the model as one that takes sentences. Otherwise the model as it is."""
    if data.kind != "text":
        if source.signature.text:
            raise InputError(
                f"The model takes text, but this is {data.kind} data. Give a table of sentences."
            )
        return source
    if isinstance(source, SentenceSource):
        if isinstance(source.answer, _Transformer):
            source.answer.network.to(device)
        return source
    if isinstance(source, CallableSource):
        answer = cast("Answer", source.function)
    elif list(source.signature.columns.values()) == [True]:
        answer = partial(_through_column, source)
    else:
        raise InputError(
            f"The data is text, but this model ({source.format}) takes numbers. Name a Hugging Face model or "
            "its folder, or pass a Python function from a list of strings to scores."
        )
    return SentenceSource(answer, source.format, source.files, source.signature)


def _through_column(source: Source, sentences: list[str]) -> np.ndarray:
    """An ONNX input of text is fed as a column whose categories are the sentences."""
    column = Feature("text", "text", "category", tuple(sentences))
    return source.reading((column,)).run(np.arange(len(sentences), dtype=np.float32)[:, None])
