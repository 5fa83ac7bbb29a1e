"""Findings as CI systems read them: GitHub annotations, and JUnit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from xml.etree import ElementTree

from contract_ops.reporting.terminal import join_safe_lines

_LEVELS = {"error": "error", "fail": "error", "warn": "warning"}
_ELEMENTS = {"error": "error", "fail": "failure", "skip": "skipped"}


@dataclass(frozen=True)
class CiCase:
    suite: str
    name: str
    outcome: str  # pass, warn, fail, error or skip
    message: str
    file: str
    line: int | None


def render_github_annotations(cases: Sequence[CiCase]) -> str:
    def escaped(text: str, also: str = "") -> str:
        return join_safe_lines(text.split("\n")).translate({ord(c): f"%{ord(c):02X}" for c in f"%\n{also}"})

    return "".join(
        f"::{_LEVELS[case.outcome]} file={escaped(case.file, ':,')},line={case.line or 1},"
        f"title={escaped(f'{case.suite} {case.name}', ':,')}::{escaped(case.message)}\n"
        for case in cases
        if case.outcome in _LEVELS
    )


def render_junit(cases: Sequence[CiCase]) -> str:
    def plain(text: str) -> str:
        return join_safe_lines(text.split("\n")).replace("\uffff", "?").replace("\ufffe", "?")

    root = ElementTree.Element("testsuites")
    for name, group in groupby(cases, key=lambda case: case.suite):
        members = list(group)
        counts = {"tests": len(members), "failures": 0, "errors": 0, "skipped": 0}
        suite = ElementTree.SubElement(root, "testsuite", name=plain(name))
        for case in members:
            test = ElementTree.SubElement(
                suite, "testcase", classname=plain(name), name=plain(case.name), file=plain(case.file)
            )
            if tag := _ELEMENTS.get(case.outcome):
                ElementTree.SubElement(test, tag, message=plain(case.message.split("\n")[0])).text = plain(case.message)
                counts[tag if tag in counts else f"{tag}s"] += 1
            elif case.outcome == "warn":
                ElementTree.SubElement(test, "system-out").text = plain(case.message)
        suite.attrib |= {key: str(count) for key, count in counts.items()}
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="us-ascii", xml_declaration=True)
    return document.decode() + "\n"
