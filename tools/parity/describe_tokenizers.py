"""Usage: describe_tokenizers.py FOLDER... Prints Transformers' version and how each one behaves."""

import json
import sys
from pathlib import Path
from typing import Any

import transformers

LINES = ["The owl lives in the  forest.", "Irmak İçin: cafe\u0301, café; 図 [URL]"]
WORDS = ["owl", "lives", "there"]
PREFIX_SPACE = {"default": {}, "on": {"add_prefix_space": True}, "off": {"add_prefix_space": False}}


def behaviour(folder: Path | str, options: dict[str, bool]) -> dict[str, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **options)
    try:
        words = tokenizer(WORDS, is_split_into_words=True)["input_ids"]
    except AssertionError:
        # RoBERTa's class in Transformers 4 takes split words only with add_prefix_space.
        words = None
    return {
        "class": type(tokenizer).__name__,
        "lines": tokenizer(LINES)["input_ids"],
        "words": words,
        "pair": dict(tokenizer(*LINES)),
        "offsets": [list(span) for span in tokenizer(LINES[0]).encodings[0].offsets],
        "padded": tokenizer(["owl", LINES[0]], padding=True)["input_ids"],
        "prompt": tokenizer(f"the {tokenizer.mask_token} lives")["input_ids"],
        "special_tokens": tokenizer.special_tokens_map,
        "special_ids": sorted(tokenizer.all_special_ids),
        "is_taken_for_mistral": hasattr(tokenizer, "fix_mistral_regex"),
    }


def describe(folder: Path | str) -> dict[str, dict[str, Any]]:
    return {name: behaviour(folder, options) for name, options in PREFIX_SPACE.items()}


if __name__ == "__main__":
    described = {folder: describe(folder) for folder in sys.argv[1:]}
    print(json.dumps([transformers.__version__, described]))
