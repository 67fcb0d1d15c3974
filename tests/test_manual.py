"""What can be checked of the manual without running it; `test_wheel.py` runs it."""

import re
import shlex

import pytest

from dbert.commands import parsers
from dbert.recipes import RECIPES
from dbert.training.settings.flags import training_parser
from tests.harness import PAGES, ROOT


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_settings_page_names_every_recipe_and_flag():
    text = (ROOT / "docs/settings.md").read_text()
    flags = training_parser().settings.keys()
    assert flags - set(re.findall(r"`--(\w+(?:\.\w+)?)", text)) == set()
    assert [recipe for recipe in RECIPES if f"| `{recipe}`" not in text] == []


def test_the_commands_of_the_example_mix_have_real_flags():
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/training.md").read_text(), re.DOTALL | re.MULTILINE)
    commands = [shlex.split(line) for block in blocks for line in block.splitlines()]
    assert len(commands) > 5
    for _, name, *arguments in commands:
        getattr(parsers, name)().read_flags(arguments)
