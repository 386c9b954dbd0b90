"""Reading a user's YAML file as plain data, in bounded time and memory."""

from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode
from ruamel.yaml.composer import Composer, ComposerError

from proofmark.components.errors import InputError
from proofmark.components.models.guards import brief
from proofmark.components.text_files import read_text

MOST_BYTES = 2**20
MOST_DEPTH = 20
MOST_VALUES = 100_000
"""Keys count too, an alias as all that it stands for, and a text as one for every 100 characters."""
_TAG = "tag:yaml.org,2002:"
_PLAIN = {_TAG + name for name in ("map", "seq", "str", "int", "float", "bool", "null", "merge")}
_TEXT = {_TAG + name for name in ("timestamp", "value")}
"""A date, and a lone `=`."""
_WORDS = {_TAG + name for name in ("int", "float", "bool", "null")}
_TOO_MANY = "it expands to more than {:,} values"
_TOO_DEEP = f"it is more than {MOST_DEPTH} levels deep"


def read_yaml(path: Path, as_text: bool = False, room: int = 1) -> Any:
    """`as_text` keeps every word as it is written, so that a name such as 007 is not taken for a number.

    `room` multiplies the limits on size.
    """
    text, _ = read_text(path, room * MOST_BYTES)
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _CountingComposer
    yaml.composer.most = most = room * MOST_VALUES
    try:
        document = yaml.compose(text)
        return document and yaml.constructor.construct_document(_plain(document, as_text, most))
    except Exception as error:  # On a bad tag or directive, ruamel raises much besides its own errors.
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        reason = brief(ValueError(getattr(error, "problem", None) or error))
        raise InputError(f"{where}: not valid YAML: {reason}.") from error


class _CountingComposer(Composer):
    """Stops as soon as a limit is passed, since reading is slow."""

    count, most = 0, MOST_VALUES

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.count += 1
        if self.count > self.most or self.depth >= MOST_DEPTH:
            raise ValueError(_TOO_MANY.format(self.most) if self.count > self.most else _TOO_DEEP)
        return super().compose_node(parent, index)


def _plain(document: Node, as_text: bool, most: int) -> Node:
    """Checked before any value is built, since building a merge or a key already expands its aliases."""
    nodes, extra, texts = [(document, 1)], 0, _TEXT | _WORDS if as_text else _TEXT
    for node, depth in nodes:
        node.tag = f"{_TAG}str" if node.tag in texts else node.tag
        if node.tag not in _PLAIN:
            raise _fault(node, f"the tag {node.tag} has no meaning here")
        if depth > MOST_DEPTH:
            raise _fault(node, _TOO_DEEP)
        if isinstance(node, ScalarNode):
            extra += len(node.value) // 100
            if node.tag != f"{_TAG}str" and len(node.value) > 400:
                raise _fault(node, "this number is too long")
            # JSON escapes a rare character as two halves, which ruamel leaves apart.
            node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
        elif not isinstance(node, MappingNode):
            nodes += ((child, depth + 1) for child in node.value)
        elif all(isinstance(key, ScalarNode) for key, _ in node.value):
            nodes += ((child, depth + 1) for child in chain(*node.value))
        else:
            raise _fault(node, "a key must be a word or a number")
        if len(nodes) + extra > most:
            raise ValueError(_TOO_MANY.format(most))
    return document


def _fault(node: Node, reason: str) -> ComposerError:
    return ComposerError(None, None, reason, node.start_mark)
