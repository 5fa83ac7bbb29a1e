from contextlib import suppress

import yaml
from hypothesis import assume, given
from hypothesis import strategies as st

from contract_ops.contracts.yaml_editor import edit, list_comments, render
from contract_ops.contracts.yaml_reader import parse_document

AWKWARD = [
    "",
    "no",
    "012",
    "1e3",
    "1.0.0",
    "2026-03-01",
    "a: b",
    "a #b",
    "- a",
    "a\n\n  # b\nc",
    "a\n",
    "${A:-1}",
    "é\u2028\x85",
]
SCALARS = st.sampled_from([*AWKWARD, None, True, 3]) | st.text(max_size=4)
KEYS = st.sampled_from("abc")


def with_ids(items):
    return [item | {"id": key} for key, item in items.items()]


def nest(values):
    mappings = st.dictionaries(KEYS, values)
    return mappings | st.lists(SCALARS, max_size=2) | st.dictionaries(KEYS, mappings).map(with_ids)


DOCUMENTS = st.dictionaries(KEYS, st.recursive(SCALARS, nest, max_leaves=12), min_size=1)


@given(DOCUMENTS)
def test_what_is_rendered_reads_back_in_both_versions_of_yaml(document):
    assert parse_document(render(document)) == yaml.safe_load(render(document)) == document


@given(DOCUMENTS, DOCUMENTS, st.booleans())
def test_an_edit_gives_the_new_document_and_loses_no_comment(old, new, is_our_layout):
    lines = (render(old) if is_our_layout else yaml.safe_dump(old, sort_keys=False, width=999)).split("\n")
    for number in range(len(lines)):
        commented = [*lines[:number], f"{lines[number]} # {number}", *lines[number + 1 :]]
        with suppress(yaml.YAMLError):
            lines = commented if yaml.safe_load("\n".join(commented)) == old else lines
    text = "\n".join(lines)
    assume(parse_document(text) == old)  # PyYAML leaves 1e3 without quotes
    edited = edit(text, old, new, lambda key, item: item.get("id") if isinstance(item, dict) else None)
    assert parse_document(edited) == new
    assert sorted(list_comments(edited)) == sorted(list_comments(text))
