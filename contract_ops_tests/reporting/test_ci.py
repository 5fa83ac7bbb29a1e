from xml.etree import ElementTree

from contract_ops.reporting.ci import CiCase, render_junit


def test_junit_cases_of_one_suite_never_share_a_name():
    places = [("a", "x"), ("a", "x (2)"), ("a", "x"), ("b", "x"), ("a", "x")]
    document = render_junit([CiCase(suite, name, "fail", "why", "c.yaml", 1) for suite, name in places])
    names = [case.get("name") for case in ElementTree.fromstring(document).iter("testcase")]
    assert names == ["x", "x (2)", "x (3)", "x", "x (4)"]
