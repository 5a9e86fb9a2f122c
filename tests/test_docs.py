"""The examples in the docs work, their links lead somewhere, and they leave no public name out."""

import re
import subprocess
import sys
import tomllib

import pytest

from tests.support.tools import ROOT
from unhang.config import load_config

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- tested in (\S+) -->\n)?^```(python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
EXAMPLES = [
    pytest.param(*match.groups(), id=f"{page.name}-{number}")
    for page in PAGES
    for number, match in enumerate(BLOCK.finditer(page.read_text()), 1)
]


@pytest.mark.parametrize(("tested_in", "language", "text"), EXAMPLES)
def test_the_example_works(tmp_path, tested_in, language, text):
    if tested_in:
        assert (ROOT / tested_in).exists()
    elif language == "toml":
        table = tomllib.loads(text)
        load_config(table["tool"]["unhang"] if "tool" in table else table)
    else:
        (tmp_path / "example.py").write_text(text)
        done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True, timeout=90)
        assert done.returncode == 0, done.stderr


def test_the_readme_opens_with_real_output():
    command, output = re.search(r"```console\n\$ python (.*?)\n(.*?)```", PAGES[0].read_text(), re.DOTALL).groups()
    assert subprocess.check_output([sys.executable, command], cwd=ROOT, text=True, timeout=90) == output


def without_blocks(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", without_blocks(page)))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", without_blocks(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    readme, *pages = PAGES
    assert set(pages) <= {ROOT / path for path, _ in links(readme)}


def test_every_public_name_is_in_the_docs():
    surface = (ROOT / "tests" / "public_surface.txt").read_text()
    # Leaves out what only describes a name: headings, kinds, bases, defaults, placeholders, dunders and enum members.
    notation = r"^#.*|^(class|exception|enum) |\(\w*(Error|Exception).*|=<.*>|\bVALUE\b|__\w+__|\b[A-Z_]+="
    word = r"--[\w-]+|/[\w/{}-]+|\w+"
    names = set(re.findall(word, re.sub(notation, "", surface, flags=re.MULTILINE)))
    text = "".join(page.read_text() for page in PAGES).replace("_total", "")  # A counter's name gains that ending.
    assert len(names) > 300
    assert sorted(names - set(re.findall(word, text)) - set(re.findall(r"\w+", text))) == []
