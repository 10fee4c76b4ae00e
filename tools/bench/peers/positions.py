"""Transformers' loss of a masked language model at the start and at the end of long rows."""

from pathlib import Path

ROW, PART, MASKED_SHARE = 512, 128, 0.15


def losses(folder: str, text: str) -> list[float]:
    """The mean loss of the same masked tokens, in the first and in the last `PART` of a row."""
    import torch
    from transformers import AutoModelForMaskedLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForMaskedLM.from_pretrained(folder).eval()
    documents = tokenizer(Path(text).read_text().splitlines())["input_ids"]
    ids = torch.tensor([token for document in documents for token in document])
    is_word = ~torch.isin(ids, torch.tensor(tokenizer.all_special_ids))
    draws = torch.rand(len(ids), generator=torch.Generator().manual_seed(0))
    is_masked = is_word & (draws < MASKED_SHARE)
    inputs = ids.masked_fill(is_masked, tokenizer.mask_token_id)

    def loss(position: int) -> float:
        parts = []
        for start in range(ROW, len(ids) - ROW, ROW):
            row, part = inputs[start - position :][:ROW], slice(start, start + PART)
            logits = model(input_ids=row[None]).logits[0, position : position + PART]
            each = torch.nn.functional.cross_entropy(logits, ids[part], reduction="none")
            parts.append(each[is_masked[part]])
        return float(torch.cat(parts).mean())

    with torch.inference_mode():
        return [loss(0), loss(ROW - PART)]
