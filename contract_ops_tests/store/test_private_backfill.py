"""An upgrade keeps the history of a field that was always private, and purges that of any other."""

import pytest

from contract_ops.store import migrations
from contract_ops.store.backends.base import migrate
from contract_ops.store.database import Store
from contract_ops_tests.building import HOUR, NOW, contract, field, parquet
from contract_ops_tests.planting import CANARY
from contract_ops_tests.test_canary import NO_SAMPLES, SECRET, run, stored_tables, traces_in


def terms(ours=None, **secret):
    return contract(field("email", maxLength=3, **secret), field("n", "integer", minimum=1), ours=ours)


def upgrade(store, monkeypatch):
    """Forget what format 2 did not record, and do what an upgrade does once it has added the tables."""
    with store.writing() as db, monkeypatch.context() as patch:
        db.query("DELETE FROM private_fields")
        db.query("DELETE FROM field_metrics")
        patch.setattr(migrations, "MIGRATIONS", migrations.MIGRATIONS[:2])
        migrate(db, 2)


@pytest.mark.parametrize("privacy", [SECRET, {"ours": NO_SAMPLES}])
def test_a_field_that_was_always_private_is_not_purged(store, slack, monkeypatch, privacy):
    parquet(email=[CANARY], n=[0], undeclared=[1])
    history = Store(store)
    run(terms(**privacy), history, as_of=NOW)
    with history.reading() as db:
        sent = db.query("SELECT * FROM outbox")
    upgrade(history, monkeypatch)
    run(terms(**privacy), history, as_of=NOW + HOUR)
    with history.reading() as db:
        assert sent and db.query("SELECT * FROM outbox") == sent
    assert "details were removed" not in str(stored_tables(history))


@pytest.mark.parametrize("keeps_profile", [True, False])
def test_a_field_that_a_profile_or_a_sample_shows_is_purged(monkeypatch, keeps_profile):
    history = Store(":memory:")
    parquet(email=[CANARY], n=[0])
    run(terms(), history, as_of=NOW)
    with history.writing() as db:
        db.query("UPDATE verdicts SET samples = NULL" if keeps_profile else "DELETE FROM profiles")
    parquet(email=[CANARY], n=[2])
    with monkeypatch.context() as patch:
        patch.setattr("contract_ops.monitor.runner.apply_privacy", lambda *_: None)  # as before format 3
        run(terms(**SECRET), history, as_of=NOW + HOUR)
    upgrade(history, monkeypatch)
    assert traces_in(stored_tables(history))
    run(terms(**SECRET), history, as_of=NOW + 2 * HOUR)
    assert traces_in(stored_tables(history)) == []
