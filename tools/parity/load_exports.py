"""Usage: load_exports.py FOLDER... Prints Transformers' version and each one's logits."""

import json
import sys

import transformers

PAIR = ("The owl lives in the forest. " * 3, "Where does it live?")


def logits(folder):
    [name] = transformers.AutoConfig.from_pretrained(folder).architectures
    model, loading = getattr(transformers, name).from_pretrained(folder, output_loading_info=True)
    assert not loading["missing_keys"] and not loading["mismatched_keys"], (folder, loading)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(*PAIR, truncation=True, return_tensors="pt")
    return model(**inputs).logits.flatten()[-50:].tolist()


if __name__ == "__main__":
    print(json.dumps([transformers.__version__, list(map(logits, sys.argv[1:]))]))
