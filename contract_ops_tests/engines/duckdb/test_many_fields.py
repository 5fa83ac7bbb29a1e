"""A table with many declared fields is checked in little memory."""

import json

from contract_ops_tests.building import check, failures, field, text


def test_a_deep_json_document(monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_MEMORY_LIMIT", "200")
    names = [f"f{index}" for index in range(15)]
    fields, document = [field("last", maxLength=1)], {"last": "too long"}
    for _ in range(7):
        fields = [*(field(name, required=True) for name in names), field("next", "object", properties=fields)]
        document = dict.fromkeys(names, "text") | {"next": document}
    report = check(*fields, data=text("t.json", json.dumps(document)))
    assert failures(report) == {"next." * 7 + "last.maxLength": 1}
