"""Verdicts as a JUnit file, which CI systems show test by test."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

if TYPE_CHECKING:
    from proofmark.components.reporting.result import Result

JUNIT_FILE = "junit.xml"
_FINISHED = "the audit finished"
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def write_junit(result: Result, path: Path) -> None:
    """A test for each requirement. One that is undetermined fails too."""
    suite = Element("testsuite", name=_text(result.name), timestamp=f"{result.started:%Y-%m-%dT%H:%M:%S}")
    notes = [*(result.audit.summary if result.audit else ()), *result.all_warnings]
    SubElement(_case(suite, _FINISHED), "system-out").text = _text("\n".join(notes))
    for one in result.requirements:
        case, reason = _case(suite, one.requirement), _text(one.reason)
        if one.verdict == "meets":
            SubElement(case, "system-out").text = reason
        else:
            SubElement(case, "failure", type=one.verdict, message=reason).text = reason
    _write(suite, path)


def write_unfinished(name: str, cause: str, path: Path) -> None:
    suite = Element("testsuite", name=_text(name))
    SubElement(_case(suite, _FINISHED), "error", message=_text(cause))
    _write(suite, path)


def _case(suite: Element, name: str) -> Element:
    return SubElement(suite, "testcase", classname=f"proofmark.{suite.get('name')}", name=_text(name))


def _write(suite: Element, path: Path) -> None:
    for count, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
        suite.set(count, str(len(suite.findall(f".//{tag}"))))
    root = Element("testsuites")
    root.append(suite)
    indent(root)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _text(text: str) -> str:
    return _NOT_XML.sub("\ufffd", text)
