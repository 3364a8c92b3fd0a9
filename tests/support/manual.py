"""The pages of the manual."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
README = DOCS.with_name("README.md")
PAGES = [README, *sorted(DOCS.glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def code_blocks(page, language):
    return [code for found, code in CODE_BLOCK.findall(page.read_text()) if found == language]


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())
