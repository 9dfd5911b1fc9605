"""Saves 16 rows of f16 logits from a real model with a large vocabulary, for benchmarks.

The model is Meta's XLM-RoBERTa base (250,002 tokens, MIT licence),
https://huggingface.co/FacebookAI/xlm-roberta-base. Each row is its prediction for a masked word.
"""

import argparse

import numpy as np
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

MODEL = "FacebookAI/xlm-roberta-base"
# From nearly certain words to wide open ones.
SENTENCES = [
    "The capital of France is <mask>.",
    "Thank you very <mask> for your help.",
    "She opened the door and saw a <mask> standing there.",
    "My favourite thing in the world is <mask>.",
    "The results were published in <mask> last year.",
    "He has worked as a <mask> for ten years.",
    "The function returns <mask> if the list is empty.",
    "<mask> said that it would rain tomorrow.",
    "It costs about <mask> dollars.",
    "We walked along the river <mask> it got dark.",
    "Am Wochenende fahren wir nach <mask>.",
    "Ce livre est vraiment <mask>.",
    "Mi hermano quiere comprar un <mask> nuevo.",
    "Ieri sera abbiamo mangiato <mask> con gli amici.",
    "今日は<mask>に行きました。",
    "我最喜欢的城市是<mask>。",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", help="the .npy file to write")
    output = parser.parse_args().output

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForMaskedLM.from_pretrained(MODEL)
    batch = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    with torch.inference_mode():
        rows = model(**batch).logits[batch.input_ids == tokenizer.mask_token_id]
    np.save(output, rows.half().numpy())


if __name__ == "__main__":
    main()
