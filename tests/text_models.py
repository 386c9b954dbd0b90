"""Text classifiers small enough to work out by hand."""

import numpy as np

WEIGHTS = {"good": 2.0, "great": 3.0, "fine": 1.0, "bad": -2.0, "awful": -3.0}
SENTENCES = [
    "a good film",
    "good plot , great cast",
    "bad and awful and bad , but fine",
    "fine but awful",
    "so bad",
]
LABELS = [1, 1, 0, 0, 1]


def keywords(sentences, weights=WEIGHTS, bias=-0.5):
    """Class 1 if the words' weights and the bias add up to more than 0."""
    return np.array([[0.0, bias + sum(weights.get(word, 0) for word in each.split())] for each in sentences])


def save_transformer(folder, **config):
    """A BERT of one thin layer with random weights, which knows five words and the letters."""
    import torch
    from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

    letters = "abcdefghijklmnopqrstuvwxyz"
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *WEIGHTS,
        *letters,
        *(f"##{each}" for each in letters),
    ]
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    settings = BertConfig(
        vocab_size=len(words), max_position_embeddings=64, initializer_range=1.0, **sizes, **config
    )
    BertForSequenceClassification(settings).save_pretrained(folder)
    BertTokenizer({word: place for place, word in enumerate(words)}).save_pretrained(folder)
    return folder
