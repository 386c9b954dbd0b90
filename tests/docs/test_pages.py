"""Every spec, command, import and link that the docs show is held against the product."""

import ast
import inspect
import json
import re
from importlib import import_module

import pytest
from docs.manual import KEY, PAGES, ROOT, anchors, blocks, inline_code, links, text_of, write_files
from typer.main import get_command

from proofmark.cli import app
from proofmark.components.plugins import trusting
from proofmark.conf.method_table import FAMILIES, built_in
from proofmark.conf.spec import Spec
from proofmark.conf.spec_file import load_spec

COMMANDS = get_command(app).commands
TARGETS = re.findall(r"^([\w-]+):(?!=)", (ROOT / "Makefile").read_text(), re.MULTILINE)
SOURCE = re.compile(
    r"(benchmarks|components|conf|deployments|docs|flows|proofmark|tasks|tests)/[\w/.-]*(/|\.py|\.yaml|\.md)"
)
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def options_of(command):
    return {name for one in command.params for name in (*one.opts, *one.secondary_opts) if name[:2] == "--"}


@every_page
def test_each_yaml_block_is_a_valid_spec(page, tmp_path):
    write_files(page, tmp_path)
    (tmp_path / "key.txt").write_text(KEY)
    for block in blocks(page):
        if block.language == "yaml":
            (tmp_path / "block.yaml").write_text(block.text, encoding="utf-8")
            with trusting(True):
                load_spec(tmp_path / "block.yaml")
        elif block.language == "json":
            json.loads(block.text)


@every_page
def test_each_command_is_one_that_the_product_takes(page):
    for program, *words in (command for block in blocks(page) for command in block.commands):
        if program == "proofmark":
            # A synopsis puts its optional parts in brackets, and a placeholder where a number goes.
            name, *arguments = ("1" if word in ("SECONDS", "N") else word for word in _unbracketed(words))
            COMMANDS[name].make_context(name, arguments)
        elif program == "make":
            assert set(words) <= set(TARGETS)
        assert all((ROOT / word).exists() for word in words if SOURCE.fullmatch(word))


def _unbracketed(words):
    return [word.strip("[]") for word in words]


@every_page
def test_each_command_and_source_file_that_the_text_names_exists(page):
    every_option = set().union({"--help"}, *map(options_of, [get_command(app), *COMMANDS.values()]))
    for code in inline_code(page):
        first, *words = _unbracketed(code.split())
        if first == "proofmark" and words:
            known = options_of(COMMANDS[words[0]]) if words[0] in COMMANDS else {"--help", "--version"}
            assert words[0] in {*COMMANDS, *known} and {one for one in words if one[:2] == "--"} <= known, (
                code
            )
        elif first == "make" and words:
            assert words[0] in TARGETS, code
        elif first.startswith("--") and not page.stem.startswith("benchmarks"):
            assert first in every_option, code
        elif SOURCE.fullmatch(first):
            assert (ROOT / first).exists(), code


@every_page
def test_python_imports_what_exists_and_calls_it_rightly(page):
    for tree in (ast.parse(block.text) for block in blocks(page) if block.language == "python"):
        ours = {
            alias.name: getattr(import_module(node.module), alias.name)
            for node in ast.walk(tree)
            if isinstance(node, ast.ImportFrom) and node.module.startswith("proofmark")
            for alias in node.names
        }
        for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
            if callee := ours.get(getattr(call.func, "id", None)):
                signature = inspect.signature(getattr(callee, "fn", callee))
                signature.bind(*call.args, **{keyword.arg: keyword for keyword in call.keywords})


@every_page
def test_each_link_leads_somewhere(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = (page.parent / path).resolve() if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_every_page_can_be_reached_from_the_readme():
    reached = [PAGES[0]]
    for page in reached:
        targets = {(page.parent / link.partition("#")[0]).resolve() for link in links(page)}
        reached += [one for one in PAGES if one in targets and one not in reached]
    assert set(reached) == set(PAGES)


def test_every_command_option_method_and_key_is_described():
    written = " ".join(text_of(page) for page in PAGES if page.stem not in ("methods", "CHANGELOG"))
    methods = [method for family in FAMILIES.values() for method in built_in(family).values()]
    commands = [command for command in COMMANDS.values() if not command.hidden]
    sections = [Spec, *(field.annotation for field in Spec.model_fields.values()), *methods]
    names = {command.name for command in commands}
    names |= {option.replace("--no-", "--") for command in commands for option in options_of(command)}
    names |= {method.model_fields["method"].default for method in methods}
    names |= {key for section in sections for key in getattr(section, "model_fields", ())}
    assert names - set(re.findall(r"[\w-]+", written.replace("--no-", "--"))) == set()
