"""Fits pages that are written to be read in the repository into the MkDocs site."""

import logging
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
OUTSIDE = {
    "README.md": "index.md",
    "BUILD_NOTES.md": "design.md",
    "CHANGELOG.md": "changelog.md",
    "LICENSE": "licence.md",
}
SOURCE_LINK = re.compile(r"\[`(\w+)`\]\(\.\./(ol_jax/[\w/]+\.py)\)")

log = logging.getLogger("mkdocs.hooks")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the files at the repository's root, and a page for each source file that the manual links to."""
    pages = [file.content_string for file in files.documentation_pages()]
    for name, page in OUTSIDE.items():
        text = _read(name).replace("](docs/", "](")
        files.append(File.generated(config, page, content=text))
    for path in {path for text in pages for _, path in SOURCE_LINK.findall(text)}:
        text = f'# `{path}`\n\n````{{.python linenums="1"}}\n{_read(path)}````\n'
        files.append(File.generated(config, f"{path}.md", content=text))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    for name, page in OUTSIDE.items():
        markdown = markdown.replace(f"]({name})", f"]({page})").replace(f"](../{name})", f"]({page})")
    return SOURCE_LINK.sub(_to_definition, markdown)


def _to_definition(link: re.Match[str]) -> str:
    """A link to the line that defines the name. A name that its file lacks fails a strict build."""
    name, path = link.groups()
    for number, line in enumerate(_read(path).splitlines(), 1):
        if re.match(rf"(def|class) {name}\b", line):
            return f'<a href="{path}.html#line-0-{number}"><code>{name}</code></a>'
    log.warning("%s does not define %s.", path, name)
    return f"`{name}`"


def _read(path: str) -> str:
    return (ROOT / path).read_text(encoding="utf-8")
