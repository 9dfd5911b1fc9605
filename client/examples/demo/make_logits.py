"""Writes the demo's logits.npy and vocabulary.txt from prompts.txt.

The logits and the vocabulary are those of OpenAI's GPT-2 (124M parameters, modified MIT licence),
https://huggingface.co/openai-community/gpt2. Needs torch and transformers.
"""

import json
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "openai-community/gpt2"
FOLDER = Path(__file__).parent


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    prompts = (FOLDER / "prompts.txt").read_text(encoding="utf-8").splitlines()
    with torch.inference_mode():
        rows = [model(**tokenizer(text, return_tensors="pt")).logits[0, -1] for text in prompts]
    np.save(FOLDER / "logits.npy", torch.stack(rows).half().numpy())

    # One JSON string a line, so that line t + 1 is token t whatever characters it holds.
    texts = tokenizer.batch_decode(
        [[token] for token in range(len(tokenizer))], clean_up_tokenization_spaces=False
    )
    lines = "".join(json.dumps(text) + "\n" for text in texts)
    (FOLDER / "vocabulary.txt").write_text(lines, encoding="ascii")


if __name__ == "__main__":
    main()
