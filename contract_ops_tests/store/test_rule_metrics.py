from dataclasses import replace

from contract_ops.model.metrics import MetricPoint
from contract_ops.model.results import HistoryKey, Segment, Window
from contract_ops.store import metrics, retention, rule_metrics
from contract_ops.store.database import Store
from contract_ops_tests.building import DAY, MIDNIGHT, NOW

KEY = HistoryKey("c", 1, "lake")
FRANCE, SPAIN = Segment("country", "FR"), Segment("country", "ES")


def point(day, segment, value):
    window = Window(MIDNIGHT + day * DAY, MIDNIGHT + (day + 1) * DAY)
    return MetricPoint(
        object="t", metric="revenue", value=value, window=window, as_of=NOW, segment=segment, expression="sum(x)"
    )


def test_a_window_is_replaced_in_all_its_segments_and_an_unknown_value_clears_it(store):
    batch = replace(point(0, None, 9), window=None, batch="digest", rows=3)
    with Store(store).writing() as db:
        rule_metrics.save(db, KEY, [point(day, segment, 1) for day in (-3, -2, -1) for segment in (FRANCE, SPAIN)])
        rule_metrics.save(db, KEY, [point(-2, FRANCE, 2.5), point(-1, None, None), batch])
        kept = [point(-3, SPAIN, 1), point(-3, FRANCE, 1), point(-2, FRANCE, 2.5), batch]
        assert list(metrics.load_points(db, metrics.Selection(KEY))) == [
            replace(each, expression="", rows=None) for each in kept
        ]
        assert {definition.expression for definition in rule_metrics.list_definitions(db, KEY)} == {"sum(x)"}
        retention.delete_history(db, KEY)
        assert not list(metrics.load_points(db, metrics.Selection(KEY)))
