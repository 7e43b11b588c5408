"""MkDocs hooks that make a site of the repository's Markdown as it stands.

The pages link to each other, to the README and to source files by their paths in the repository.
Whatever they link to outside docs/ becomes a page too, so the site needs no repository host.
"""

import posixpath
import re
from pathlib import Path
from typing import Any

import griffe
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = ("ecppo", "ebo_theory", "ebo_tabular")
_LOCAL_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+(?=[)#])")
_CODE = re.compile(r"(^```.*?^```|`[^`\n]+`)", re.MULTILINE | re.DOTALL)


class ExamplesAsCode(griffe.Extension):
    """The API reference shows `>>>` lines as code only under the plural heading."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring is not None:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")


def on_files(files: Files, config: Any) -> Files:
    """Add the README, the linked source files and the API reference, and make the menu."""
    manual = {f"docs/{file.src_uri}": file for file in files.documentation_pages()}
    waiting, seen = ["README.md", *manual], set()
    while waiting:
        if (source := waiting.pop()) in seen:
            continue
        seen.add(source)
        text, targets = _relinked(source)
        waiting += [target for target in targets if not target.startswith("docs/")]
        if source in manual:
            manual[source].content_string = text
        else:
            files.append(File.generated(config, _place(source), content=text))
    for package in PACKAGES:
        text = f"::: {package}\n    options:\n      heading_level: 1\n"
        files.append(File.generated(config, f"api/{package}.md", content=text))
    config.nav = _menu(sorted(manual))
    return files


def _menu(manual: list[str]) -> list[Any]:
    """Pages come in the order of the README's last links to them, which are its contents."""
    linked = list(reversed(dict.fromkeys(reversed(_relinked("README.md")[1]))))
    pages = [_place(page) for page in dict.fromkeys([*linked, *manual]) if page in manual]
    return [
        {"Home": "index.md"},
        *(page for page in pages if "/" not in page),
        {"Results": [page for page in pages if "/" in page]},
        {"API reference": [{package: f"api/{package}.md"} for package in PACKAGES]},
    ]


def _relinked(source: str) -> tuple[str, list[str]]:
    """The page for a path in the repository, and the paths that it links to."""
    targets = []

    def relink(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(source), link[0]))
        if (ROOT / target / "README.md").is_file():
            target = posixpath.normpath(f"{target}/README.md")
        if not (ROOT / target).exists():
            return link[0]  # MkDocs warns of it.
        targets.append(target)
        return posixpath.relpath(_place(target), posixpath.dirname(_place(source)) or ".")

    path = ROOT / source
    if path.is_dir():
        names = sorted(file.name for file in path.glob("[!._]*") if file.is_file())
        text = f"# {source}\n\n" + "".join(f"- [`{n}`]({path.name}/{n})\n" for n in names)
    elif path.suffix == ".md":
        text = path.read_text(encoding="utf-8")
    else:
        return f"# {source}\n\n````{path.suffix[1:]}\n{path.read_text(encoding='utf-8')}````\n", []
    parts = _CODE.split(text)
    # An index such as T[s][a] is text, not a reference to the API.
    parts[::2] = [_LOCAL_LINK.sub(relink, prose).replace("][", r"]\[") for prose in parts[::2]]
    return "".join(parts), targets


def _place(source: str) -> str:
    """Where a path of the repository lies in the site."""
    if source == "README.md":
        return "index.md"
    if source.startswith("docs/"):
        return source.removeprefix("docs/")
    # MkDocs leaves out paths with a name that starts with a dot.
    return f"source/{source.removesuffix('.md')}.md".replace("/.", "/dot-")
