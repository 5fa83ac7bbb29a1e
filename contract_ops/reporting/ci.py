"""Render findings in the formats that CI systems read: GitHub annotations, and JUnit XML."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from xml.etree import ElementTree

from contract_ops.reporting.terminal import join_safe_lines

# By a case's outcome.
_GITHUB_LEVELS = {"error": "error", "fail": "error", "warn": "warning"}
_JUNIT_ELEMENTS = {"error": "error", "fail": "failure", "skip": "skipped"}

# What GitHub's workflow commands need to have percent-encoded, in a message and in a property such as `file`.
_GITHUB_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\n": "%0A"})
_GITHUB_PROPERTY_ESCAPES = _GITHUB_MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})


@dataclass(frozen=True)
class CiCase:
    """One finding as a test case, with the place in a contract file that it is about."""

    suite: str
    name: str
    outcome: str  # pass, warn, fail, error or skip
    message: str
    file: str
    line: int | None


def render_github_annotations(cases: Sequence[CiCase]) -> str:
    """Return a line of GitHub Actions' workflow commands for each case that is an error, a failure or a warning."""
    return "".join(_github_annotation(case) for case in cases if case.outcome in _GITHUB_LEVELS)


def render_junit(cases: Sequence[CiCase]) -> str:
    """Return a JUnit XML document in ASCII. Consecutive cases of one suite form a `testsuite`."""
    root = ElementTree.Element("testsuites")
    for name, suite_cases in groupby(_with_unique_names(cases), key=lambda case: case.suite):
        root.append(_junit_suite(name, list(suite_cases)))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="us-ascii", xml_declaration=True)
    return document.decode() + "\n"


def _github_annotation(case: CiCase) -> str:
    """Return the workflow command that annotates a case's line."""
    file = _escape_keeping_newlines(case.file).translate(_GITHUB_PROPERTY_ESCAPES)
    title = _escape_keeping_newlines(f"{case.suite} {case.name}").translate(_GITHUB_PROPERTY_ESCAPES)
    message = _escape_keeping_newlines(case.message).translate(_GITHUB_MESSAGE_ESCAPES)
    return f"::{_GITHUB_LEVELS[case.outcome]} file={file},line={case.line or 1},title={title}::{message}\n"


def _with_unique_names(cases: Sequence[CiCase]) -> list[CiCase]:
    """Return the cases, with a number after each name that its suite has had. GitLab keeps one case for each name."""
    taken: set[tuple[str, str]] = set()
    renamed = []
    for case in cases:
        name, number = case.name, 1
        while (case.suite, name) in taken:
            number += 1
            name = f"{case.name} ({number})"
        taken.add((case.suite, name))
        renamed.append(replace(case, name=name))
    return renamed


def _junit_suite(name: str, cases: Sequence[CiCase]) -> ElementTree.Element:
    """Build a `testsuite` element, with its counts and its cases."""
    outcomes = Counter(case.outcome for case in cases)
    suite = ElementTree.Element(
        "testsuite",
        name=_xml_text(name),
        tests=str(len(cases)),
        failures=str(outcomes["fail"]),
        errors=str(outcomes["error"]),
        skipped=str(outcomes["skip"]),
    )
    suite.extend([_junit_case(case) for case in cases])
    return suite


def _junit_case(case: CiCase) -> ElementTree.Element:
    """Build a `testcase` element. JUnit has no warnings, so a warning is a pass with output."""
    element = ElementTree.Element(
        "testcase", classname=_xml_text(case.suite), name=_xml_text(case.name), file=_xml_text(case.file)
    )
    if tag := _JUNIT_ELEMENTS.get(case.outcome):
        first_line = case.message.split("\n")[0]
        ElementTree.SubElement(element, tag, message=_xml_text(first_line)).text = _xml_text(case.message)
    elif case.outcome == "warn":
        ElementTree.SubElement(element, "system-out").text = _xml_text(case.message)
    return element


def _xml_text(text: str) -> str:
    """Return text without the characters that XML does not allow."""
    return _escape_keeping_newlines(text).replace("\uffff", "?").replace("\ufffe", "?")


def _escape_keeping_newlines(text: str) -> str:
    """Spell out every control character but the newline."""
    return join_safe_lines(text.split("\n"))
