"""Whether `corpus-clean` leaves every document's body, and takes the menus and footers of pages."""

import json
import sysconfig
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from bench.cleaning import outside_folder, write_documents
from bench.commands import run
from bench.harness import table
from bench.pages import Page


def read_texts(paths: Iterable[Path]) -> list[str]:
    texts = (path.read_text(errors="replace") for path in sorted(paths) if path.is_file())
    return [text for text in texts if text.strip()]


def lines_of(text: str) -> Counter[str]:
    return Counter(line for line in text.split("\n") if line.strip())


def kept_lines(work: Path, texts: list[str], **flags: object) -> list[Counter[str]]:
    """For each text, the lines that cleaning leaves of it."""
    source = write_documents(work / "bodies.jsonl", texts)
    run("corpus-clean", source, output_dir=work / "bodies", **flags)
    with (work / "bodies/documents.jsonl").open() as file:
        kept = {document["id"]: document["text"] for document in map(json.loads, file)}
    return [lines_of(kept.get(index, "")) for index in range(len(texts))]


def bodies(work: Path) -> None:
    """A line is lost if it is missing or changed, be it only in its indentation."""

    def row(name: str, paths: Iterable[Path]) -> list[str]:
        texts = read_texts(paths)
        lines = list(map(lines_of, texts))
        figures = [len(texts), sum(given.total() for given in lines)]
        for anywhere in (False, True):
            kept = kept_lines(work, texts, skip="duplicates", repeated_lines_anywhere=anywhere)
            figures.append(sum((a - b).total() for a, b in zip(lines, kept, strict=True)))
        return [name, *(f"{figure:,}" for figure in figures)]

    library = Path(sysconfig.get_path("stdlib")).rglob("*.py")
    dialogues = sorted(outside_folder("BERTSMITH_DIALOGUES").iterdir())
    rows = [
        row("Python's library", (path for path in library if "site-packages" not in path.parts)),
        row("Licences", Path("/usr/share/common-licenses").glob("*")),
        *(row(folder.name, folder.iterdir()) for folder in dialogues),
    ]
    header = ["", "Documents", "Lines", "Lost", "With `--repeated-lines-anywhere`"]
    table("Lines that cleaning loses or changes", header, rows)


def menus(work: Path) -> None:
    files = read_texts(outside_folder("BERTSMITH_PAGES").rglob("*.html"))
    pages = [Page(html) for html in dict.fromkeys(files)]
    texts = [page.text() for page in pages]

    def row(name: str, **flags: object) -> list[str]:
        kept = kept_lines(work, texts, skip="normalize,quality,duplicates", **flags)
        removed: Counter[bool] = Counter()
        for page, left in zip(pages, kept, strict=True):
            # A line that is both in a menu and outside, and stays once, is taken to stay outside.
            for text, in_menu in sorted(page.lines, key=lambda line: line.in_menu):
                left[text] -= 1
                removed[in_menu] += len(text.encode()) if left[text] < 0 else 0
        return [name, f"{removed[True]:,}", f"{removed[False]:,}"]

    table(
        f"Bytes that the step `lines` removes from {len(pages):,} pages",
        ["", "Of menus and footers", "Of the rest"],
        [row("Default"), row("`--repeated-lines-anywhere`", repeated_lines_anywhere=True)],
    )
