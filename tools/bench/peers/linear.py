"""Linear baselines with scikit-learn and CRFsuite. Their seconds leave out imports and reading."""

import time
from typing import Any

from seqeval.metrics import f1_score as span_f1
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import accuracy_score, f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, MultiLabelBinarizer
from sklearn.svm import LinearSVC
from sklearn_crfsuite import CRF

from bench.peers.rows import read


def tfidf() -> Any:
    return make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
    )


def texts(train_file: str, validation_file: str) -> dict[str, float]:
    """Accuracy or, where a row has a list of labels, micro F1."""
    (train, labels), (validation, expected) = (
        zip(*read(path), strict=True) for path in (train_file, validation_file)
    )
    started = time.perf_counter()
    if isinstance(labels[0], str):
        predicted = make_pipeline(tfidf(), LinearSVC()).fit(train, labels).predict(validation)
        score = accuracy_score(expected, predicted)
    else:
        binarizer, model = MultiLabelBinarizer(), OneVsRestClassifier(LinearSVC())
        fitted = make_pipeline(tfidf(), model).fit(train, binarizer.fit_transform(labels))
        score = f1_score(binarizer.transform(expected), fitted.predict(validation), average="micro")
    return {"score": score, "seconds": time.perf_counter() - started}


def window(words: list[str], at: int) -> dict[str, Any]:
    """Five words with their capitals, and the affixes of the middle one."""
    word, features = words[at].lower(), dict[str, Any](bias=True)
    for length in range(1, 5):
        features |= {f"prefix{length}": word[:length], f"suffix{length}": word[-length:]}
    for offset in range(-2, 3):
        other = words[at + offset] if 0 <= at + offset < len(words) else ""
        features[f"{offset}"] = other.lower()
        features[f"{offset} shape"] = f"{other.istitle()}{other.isupper()}{other.isdigit()}"
    return features


def for_liblinear(matrix: Any) -> Any:
    """It takes only indices of 32 bits."""
    matrix.indices, matrix.indptr = matrix.indices.astype("int32"), matrix.indptr.astype("int32")
    return matrix


def tags(train_file: str, validation_file: str) -> dict[str, float]:
    """A CRF's span F1 for entities, and else the accuracy of `LinearSVC`."""
    (train, labels), (validation, expected) = (
        zip(*read(path), strict=True) for path in (train_file, validation_file)
    )
    started = time.perf_counter()
    train_rows, rows = (
        [[window(words, at) for at in range(len(words))] for words in sentences]
        for sentences in (train, validation)
    )
    if any("O" in sentence for sentence in labels):
        crf = CRF(c1=0.1, c2=0.1, max_iterations=100, all_possible_transitions=True)
        predicted = crf.fit(train_rows, labels).predict(rows)
        score = span_f1(list(expected), [list(sentence) for sentence in predicted])
    else:
        model = make_pipeline(DictVectorizer(), FunctionTransformer(for_liblinear), LinearSVC())
        model.fit(sum(train_rows, []), sum(labels, []))
        score = accuracy_score(sum(expected, []), model.predict(sum(rows, [])))
    return {"score": score, "seconds": time.perf_counter() - started}
