"""Writes the copyright notices of one library whose headers are compiled into gpuops."""

import argparse
import re
from pathlib import Path

COMMENT = re.compile(r"/\*.*?\*/|(?:[ \t]*//[^\n]*\n)+", re.DOTALL)


def notices_in(header: Path) -> list[str]:
    comments = COMMENT.findall(header.read_text("utf-8", "replace"))
    return [
        "\n".join(line.strip() for line in comment.splitlines())
        for comment in comments
        if "copyright" in comment.lower()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--headers", type=Path, nargs="*", default=[])
    parser.add_argument("--licences", type=Path, nargs="*", default=[], help="in .dist-info")
    options = parser.parse_args()

    notices = dict.fromkeys(text for path in sorted(options.headers) for text in notices_in(path))
    parts = [f"gpuops is compiled with the headers of {options.output.stem}, which say:", *notices]
    for path in options.licences:
        package = next(folder.stem for folder in path.parents if folder.suffix == ".dist-info")
        parts.append(f"The package {package}, which supplied them, has this {path.name}:")
        parts.append(path.read_text("utf-8", "replace"))
    options.output.parent.mkdir(parents=True, exist_ok=True)
    options.output.write_text("\n\n".join(parts) + "\n", "utf-8")


if __name__ == "__main__":
    main()
