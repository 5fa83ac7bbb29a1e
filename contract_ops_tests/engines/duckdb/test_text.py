"""Patterns, lengths, enums and formats of text."""

import pytest

from contract_ops_tests.building import check, failures, field, result


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        ("b+", ["abba"], ["a"]),
        ("^a$", ["a"], ["a\n", "ba"]),
        (r"^(?=.*\d)(?!.*x).{3}$", ["ab1"], ["abc", "ax1", "ab1\n", "a\r1"]),
        (r"^\d\w$", ["1a"], ["\u0661a", "1é"]),
        (r"^\s\S$", ["\u00a0a"], ["aa", "  "]),
        (r"^(?<first>.)\k<first>\u00e9$", ["aaé"], ["abé"]),
        (r"^[\w-.]+[^]$", ["a-.\n"], ["a+b"]),
        (r"^[[\]]\/\p{Lu}$", ["[/Ä"], ["a/Ä", "]/ä"]),
        ("^a{1001}$", ["a" * 1001], ["a"]),
    ],
)
def test_patterns_are_ecma_262(pattern, good, bad):
    for engine_choice in (pattern, f"(?=){pattern}"):
        assert failures(check(field("x", pattern=engine_choice), data={"x": [*good, *bad, None]})) == {
            "x.pattern": len(bad)
        }


def test_a_pattern_that_backtracks_without_end_is_an_error_of_its_own():
    report = check(field("x", pattern=r"^(?=(a|a|aa)+\1$)", maxLength=3), data={"x": ["a" * 200 + "!"]})
    assert "took over 1 s" in result(report, "pattern").message
    assert (result(report, "pattern").status, result(report, "maxLength").status) == ("error", "fail")


def test_lengths_count_characters():
    assert failures(check(field("x", minLength=2, maxLength=2), data={"x": ["öß", "😀😀", "ö", "abc"]})) == {
        "x.minLength": 1,
        "x.maxLength": 1,
    }


def test_an_enum_is_exact_and_points_out_a_near_miss():
    found = result(check(field("x", enum=["placed"]), data={"x": ["placed", "a", "b", "c", "d", "Placed "]}), "enum")
    assert found.value == 5
    assert "'Placed ' differs from 'placed' only in case or spaces" in found.message


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("uuid", ["123e4567-E89B-12d3-a456-426614174000"], ["123e4567e89b12d3a456426614174000"]),
        ("email", ["o'hare+x@mail.example.com", "jörg@example.de"], ["a@b", "a..b@example.com", "a b@example.com"]),
        ("uri", ["https://example.com/a?b=%20#c", "urn:isbn:1"], ["example.com", "http://a b", "http://a/%zz"]),
        ("hostname", ["localhost", "a-b.example.com"], ["-a.com", "a_b.com", "a." * 130 + "a"]),
        ("ipv4", ["0.0.0.0", "203.0.113.255"], ["256.0.0.1", "1.2.3", "01.2.3.4"]),
        (
            "ipv6",
            ["::", "::1", "2001:db8::", "::ffff:203.0.113.1", "1:2:3:4:5:6:7:8"],
            [":::", "1::2::3", "1:2:3:4:5:6:7", "g::"],
        ),
        ("iso4217", ["EUR", "JPY"], ["eur", "ABC"]),
        ("iso3166", ["DE", "NO"], ["UK", "de", "XX"]),
        ("byte", ["aGk="], ["aGk"]),
        ("date", ["2024-02-29"], ["2026-02-29", "1.2.2026"]),
    ],
)
def test_string_formats(name, good, bad):
    assert failures(check(field("x", format=name), data={"x": [*good, *bad, None]})) == {"x.format": len(bad)}


def test_accents_as_macos_stores_them_match_in_a_name_and_are_pointed_out_in_a_value():
    report = check(field("größe", enum=["Zürich"]), data={"gro\u0308ße": ["Zu\u0308rich"]})
    assert failures(report) == {"größe.enum": 1}
    assert "only in how its accents are encoded" in result(report, "enum").message


def test_an_email_address_holds_no_invisible_character():
    pasted = ["x@y.com\u200b", "\ufeffx@y.com", "x\u3000y@y.com", "x\u00ad@y.com", "m\ufffdller@y.com"]
    report = check(field("a", format="email"), data={"a": [*pasted, "müller@bücher.de", "用户@例子.中国"]})
    assert failures(report) == {"a.format": len(pasted)}
