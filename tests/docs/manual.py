"""The README and the pages under docs/, as blocks of code, commands, links and headings."""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
KEY = "0123456789abcdef" * 4
"""For a watermark, whose key the reader is told to make."""
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    language: str
    text: str

    @property
    def file(self) -> str | None:
        """A block that starts with `# name.py` or `# name.yaml` is that file."""
        named = re.match(r"# ([\w-]+\.(?:py|yaml))\n", self.text)
        return named and named[1]

    @property
    def commands(self) -> list[list[str]]:
        """The words of each shell line, without its comment and the variables that it sets."""
        if self.language not in ("sh", ""):
            return []
        lines = (shlex.split(line, comments=True) for line in self.text.replace("\\\n", " ").splitlines())
        found = ([word for word in words if not re.match(r"[A-Z_]+=", word)] for words in lines)
        return [words for words in found if words]


@cache
def text_of(page: Path) -> str:
    return page.read_text(encoding="utf-8")


def blocks(page: Path) -> list[Block]:
    return [Block(*found) for found in _FENCED.findall(text_of(page))]


def prose(page: Path) -> str:
    return _FENCED.sub("", text_of(page))


def inline_code(page: Path) -> list[str]:
    return re.findall(r"`([^`]+)`", prose(page))


def links(page: Path) -> list[str]:
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]+`", "", prose(page)))
    return [target for target in targets if "://" not in target]


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)$", re.sub(r"\]\([^)]+\)", "", prose(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def write_files(page: Path, folder: Path) -> None:
    for block in blocks(page):
        if block.file:
            (folder / block.file).write_text(block.text, encoding="utf-8")
