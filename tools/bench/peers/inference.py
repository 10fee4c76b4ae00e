"""A classifier in PyTorch, ONNX Runtime and OpenVINO.

Texts are sorted by length, so that little is padding. The seconds include tokenizing, but neither
the imports nor loading and converting the model.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

# Nothing reports to its makers.
os.environ |= {"NNCF_CI": "1", "ORT_DISABLE_TELEMETRY": "1"}
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

TOKENS_PER_BATCH = 2048
CALIBRATION_BATCHES = 8

Inputs = dict[str, Any]
Engine = Callable[[Inputs], Any]


def read(path: str) -> list[list[str]]:
    """The texts of JSON Lines, and then any second texts."""
    rows = [json.loads(line) for line in Path(path).read_text().splitlines()]
    return [[row[key] for row in rows] for key in ("text", "text_pair") if key in rows[0]]


def batches(tokenizer: Any, texts: list[list[str]], tokens: int) -> Iterator[tuple[Any, Inputs]]:
    """Each with the numbers of its rows."""
    encoded = tokenizer(*texts, truncation=True)
    lengths = [len(ids) for ids in encoded["input_ids"]]
    order = sorted(range(len(lengths)), key=lambda row: -lengths[row])
    while order:
        count = max(1, tokens // lengths[order[0]])
        rows, order = order[:count], order[count:]
        columns = {key: [values[row] for row in rows] for key, values in encoded.items()}
        yield rows, dict(tokenizer.pad(columns, return_tensors="np"))


def convert(folder: str, calibration_file: str) -> dict[str, Any]:
    """Writes each engine's files into the folder, and says what ONNX Runtime's optimizer fused."""
    import nncf
    import onnx
    import openvino
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    place = Path(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    example = tokenizer(["A text.", "And a longer one."], padding=True, return_tensors="pt")
    names = [name for name in ("input_ids", "attention_mask", "token_type_ids") if name in example]
    # The optimizer finds attention only in the graphs of the older exporter.
    model = AutoModelForSequenceClassification.from_pretrained(folder, attn_implementation="eager")
    torch.onnx.export(
        model.eval(),
        (),
        place / "plain.onnx",
        kwargs=dict(example),
        input_names=names,
        dynamic_axes={name: {0: "batch", 1: "tokens"} for name in names},
        opset_version=17,
        dynamo=False,
    )
    heads, width = model.config.num_attention_heads, model.config.hidden_size
    optimized = optimize_model(str(place / "plain.onnx"), "bert", heads, width)
    del optimized.model.graph.value_info[:]
    optimized.save_model_to_file(str(place / "f32.onnx"))
    quantize_dynamic(
        place / "f32.onnx",
        place / "int8.onnx",
        per_channel=True,
        op_types_to_quantize=["MatMul", "Attention"],
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )

    model = openvino.Core().read_model(place / "plain.onnx")
    samples = batches(tokenizer, read(calibration_file), 128)
    inputs = [batch for _, batch in samples]
    quantized = nncf.quantize(
        model,
        nncf.Dataset(inputs[:: len(inputs) // CALIBRATION_BATCHES]),
        model_type=nncf.ModelType.TRANSFORMER,
    )
    openvino.save_model(quantized, place / "int8.xml", compress_to_fp16=False)
    return {
        name: count for name, count in optimized.get_fused_operator_statistics().items() if count
    }


def in_pytorch(folder: Path, precision: str) -> Engine:
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    model = AutoModelForSequenceClassification.from_pretrained(folder, dtype=dtype).eval()

    def run(inputs: Inputs) -> Any:
        with torch.inference_mode():
            tensors = {name: torch.from_numpy(values) for name, values in inputs.items()}
            return model(**tensors).logits.float().numpy()

    return run


def in_onnx_runtime(folder: Path, precision: str) -> Engine:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(folder / f"{precision}.onnx", options)
    return lambda inputs: session.run(None, inputs)[0]


def in_openvino(folder: Path, precision: str) -> Engine:
    import openvino

    # What is not quantized is computed in bf16 where the processor has that.
    file = "int8.xml" if precision == "int8" else "plain.onnx"
    hints = {} if precision == "int8" else {"INFERENCE_PRECISION_HINT": precision}
    compiled = openvino.Core().compile_model(folder / file, "CPU", hints)
    return lambda inputs: compiled(inputs)[0]


ENGINES = {"PyTorch": in_pytorch, "ONNX Runtime": in_onnx_runtime, "OpenVINO": in_openvino}


def predict(engine: str, precision: str, folder: str, paths: list[str]) -> list[dict[str, Any]]:
    """For each file, the seconds, the texts' lengths and the likeliest labels."""
    tokenizer, run = AutoTokenizer.from_pretrained(folder), ENGINES[engine](Path(folder), precision)
    names = json.loads((Path(folder) / "config.json").read_text())["id2label"]
    results = []
    for texts in map(read, paths):
        run(next(batches(tokenizer, texts, TOKENS_PER_BATCH // 4))[1])
        classes, lengths = np.zeros((2, len(texts[0])), int)
        started = time.perf_counter()
        for rows, inputs in batches(tokenizer, texts, TOKENS_PER_BATCH):
            classes[rows], lengths[rows] = run(inputs).argmax(-1), inputs["attention_mask"].sum(-1)
        seconds = time.perf_counter() - started
        labels = [names[str(number)] for number in classes]
        results.append({"seconds": seconds, "lengths": lengths.tolist(), "labels": labels})
    return results
