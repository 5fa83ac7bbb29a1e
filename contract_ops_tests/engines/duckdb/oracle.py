"""What each result must be, worked out row by row in plain Python. It shares no code with the engine."""

import ipaddress
import math
import operator
import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

SKIP = ("skip", None)
OPERATORS = {
    "mustBe": operator.eq,
    "mustNotBe": operator.ne,
    "mustBeGreaterThan": operator.gt,
    "mustBeGreaterOrEqualTo": operator.ge,
    "mustBeLessThan": operator.lt,
    "mustBeLessOrEqualTo": operator.le,
    "mustBeBetween": lambda value, ends: ends[0] < value < ends[1],
    "mustNotBeBetween": lambda value, ends: not ends[0] < value < ends[1],
}
BOUNDS = {"minimum": operator.ge, "exclusiveMinimum": operator.gt, "maximum": operator.le}
BOUNDS["exclusiveMaximum"] = operator.lt
_HOLDERS = {"string": str, "boolean": bool, "date": date, "timestamp": datetime, "array": list}
_HOLDERS |= {"object": dict, "map": dict}


@dataclass
class File:
    columns: list  # the declared columns that it has
    rows: list


def members(node):
    """Each field directly below one, with what it adds to the path and how to reach its values."""
    for child in node.get("properties", ()):
        yield "." + child["name"], child, lambda value, name=child["name"]: [value.get(name)]
    if "items" in node:
        yield "[]", node["items"], list
    if "map" in node:
        yield "{key}", node["map"]["key"], list
        yield "{value}", node["map"]["value"], lambda value: list(value.values())


def walk(node, path="t", reach=lambda row: [row]):
    """Every field at every depth: its path, its declaration, and the function from a row to its values."""
    for step, child, inside in members(node):

        def values(row, inside=inside):
            return [item for value in reach(row) if is_a(node, value) for item in inside(value)]

        yield path + step, child, values
        yield from walk(child, path + step, values)


def is_a(node, value):
    kind = node.get("logicalType", "object")
    if kind not in ("integer", "number"):
        return type(value) is _HOLDERS[kind]
    return type(value) in (int, float, Decimal) and (kind == "number" or (math.isfinite(value) and value % 1 == 0))


def exact(value):
    """A number as its decimal digits say, and every NaN as one value."""
    if type(value) not in (int, float, Decimal):
        return value
    return Fraction(str(value)) if math.isfinite(value) else str(value)


def declared(node, value):
    """A value written in the contract."""
    read = {"date": date.fromisoformat, "timestamp": datetime.fromisoformat}.get(node["logicalType"], exact)
    return read(value)


def _is_ipv4(text):
    try:
        return bool(ipaddress.IPv4Address(text))
    except ValueError:
        return False


def keeps(node, option, argument, value):
    """Whether a value of the right type keeps one of its field's logicalTypeOptions."""
    if option in (*BOUNDS, "multipleOf") and isinstance(value, float) and not math.isfinite(value):
        return False
    if option in BOUNDS:
        return BOUNDS[option](exact(value), declared(node, argument))
    if option[:3] in ("min", "max"):
        size = sum(v is not None for v in value.values()) if isinstance(value, dict) else len(value)
        return size >= argument if option[:3] == "min" else size <= argument
    match option:
        case "multipleOf":
            return exact(value) % exact(argument) == 0
        case "pattern":
            return bool(re.search(argument.replace("$", r"\Z"), value, re.ASCII))
        case "format":
            return (
                _is_ipv4(value) if argument == "ipv4" else value in {"i8": range(-128, 128), "u8": range(256)}[argument]
            )
        case "timezone":
            return argument == bool(value.tzinfo)
        case "required":
            return all(value.get(key) is not None for key in argument)
    items = [exact(item) for item in value if is_a(node["items"], item)]
    return len(set(items)) == len(items)


class Oracle:
    """For a contract whose object `t` is read from `files`, and whose object `u` holds the rows `parents`."""

    def __init__(self, document, files, parents, as_of):
        self.table, self.parents = document["schema"][0], parents
        self.files, self.fields = files, {path: (node, values) for path, node, values in walk(self.table)}
        self.all = [row for file in files for row in file.rows]
        self.before, self.rows, self.column = [], self.all, None
        for entry in document["customProperties"]:
            self._cut(entry["value"], as_of)

    def _cut(self, window, as_of):
        zone = ZoneInfo(window["timezone"])
        end = datetime.combine(as_of.astimezone(zone).date(), time(), zone)
        start, self.column = end - timedelta(days=1), window["column"]
        times = [(row, row["at"] if isinstance(row["at"], datetime) else None) for row in self.all]
        self.rows = [row for row, at in times if at and start <= at < end]
        self.before = [row for row, at in times if not at or at < start]

    def results(self):
        """The status and value of each result about `t`, by its id."""
        found = {"t.source": ("pass", len(self.all)), "t.wellFormed": ("pass", 0), "t.undeclared": ("pass", 0)}
        for path, (node, values) in self.fields.items():
            if "name" in node:
                lacking = sum(self._column(path) not in file.columns for file in self.files)
                below_a_gap = path.count(".") > 1 and lacking
                found[f"{path}.present"] = self._present(path, lacking, below_a_gap)
            for name, limit, count in self._field_rules(path, node, values):
                found[f"{path}.{name}"] = self._judged([path], limit, count)
        if key := [path for path, (node, _) in self.fields.items() if node.get("primaryKey")]:
            name = f"{key[0] if len(key) == 1 else 't'}.primaryKey"
            found[name] = self._judged(key, {}, self._repeats(key, primary=True))
        for link in self.table.get("relationships", ()):
            found[f"t.foreignKey.{link['id']}"] = self._judged(
                link["from"], {}, self._orphans(link["from"], link["to"])
            )
        for rule in self.table["quality"]:
            paths = [f"t.{name}" for name in rule.get("arguments", {}).get("properties", ())]
            count = self._repeats(paths) if paths else lambda rows: len(rows)
            found[f"t.{rule['metric']}.{rule['id']}"] = self._judged(paths, rule, count)
        return found

    def _present(self, path, lacking, below_a_gap):
        if below_a_gap:
            return SKIP if lacking == len(self.files) else ("pass", 0)
        return ("fail" if lacking else "pass", lacking)

    @staticmethod
    def _column(path):
        return re.split(r"[.\[{]", path)[1]

    def _is_absent(self, path, rows):
        """From the whole table, or from every file that these rows come from."""
        having = [file for file in self.files if self._column(path) in file.columns]
        theirs = {id(row) for file in having for row in file.rows}
        return not having or (rows is not self.all and rows and not theirs & set(map(id, rows)))

    def _judged(self, paths, rule, count):
        rows = self.all if paths == [self.column] else self.rows
        percent = rule.get("unit") == "percent"
        if any(self._is_absent(path, rows) for path in paths) or (percent and not rows):
            return SKIP
        value = Fraction(100 * count(rows), len(rows)) if percent else count(rows)
        name = next((name for name in OPERATORS if name in rule), "mustBe")
        return ("pass" if OPERATORS[name](value, rule.get(name, 0)) else "fail", float(value))

    def _field_rules(self, path, node, values):
        def rows_with(breaks):
            return lambda rows: sum(any(map(breaks, values(row))) for row in rows)

        def rows_without(keep):
            return rows_with(lambda value: is_a(node, value) and not keep(value))

        def among(options):
            return lambda value: exact(value) in [declared(node, option) for option in options if option is not None]

        def is_nan(value):
            return node["logicalType"] == "number" and value != value

        yield "type", {}, rows_with(lambda value: value is not None and not is_a(node, value))
        if node.get("required"):
            yield "required", {}, rows_with(lambda value: value is None) or rows_with(is_nan)
        if node.get("unique"):
            yield "unique", {}, self._repeats([path])
        if "enum" in node:
            yield "enum", {}, rows_without(among([entry["value"] for entry in node["enum"]]))
        for option, argument in node.get("logicalTypeOptions", {}).items():
            name = "required.keys" if option == "required" else option
            yield name, {}, rows_without(lambda value, o=option, a=argument: keeps(node, o, a, value))
        for link in node.get("relationships", ()):
            yield "foreignKey", {}, self._orphans([path], [link["to"]])
        for rule in node.get("quality", ()):
            listed = among(next(iter(rule.get("arguments", {}).values()), ()))
            counts = {
                "nullValues": rows_with(lambda value: value is None),
                "missingValues": rows_with(
                    lambda v, listed=listed: v is None or is_nan(v) or (is_a(node, v) and listed(v))
                ),
                "invalidValues": rows_without(listed),
                "duplicateValues": self._repeats([path]),
                "condition": rows_without(lambda value: value > 0),  # the one condition that the tests write
            }
            name = rule.get("metric", "condition")
            yield f"{name}.{rule['id']}", rule, counts[name]

    def _keys(self, paths, row):
        """A row's keys. One with a part of the wrong type is left to `type`."""
        nodes = [self.fields[path][0] for path in paths]
        for key in zip(*(self.fields[path][1](row) for path in paths), strict=True):
            sound = all(part is None or is_a(node, part) for node, part in zip(nodes, key, strict=True))
            yield tuple(map(exact, key)), sound

    def _repeats(self, paths, primary=False):
        def count(rows):
            earlier = () if rows is self.all else self.before
            seen = {key for row in earlier for key, sound in self._keys(paths, row) if sound}
            surplus = set()
            for index, row in enumerate(rows):
                for key, sound in self._keys(paths, row):
                    if (primary and None in key) or (sound and key in seen and set(key) != {None}):
                        surplus.add(index)
                    if sound:
                        seen.add(key)
            return len(surplus)

        return count

    def _orphans(self, paths, targets):
        known = {tuple(exact(row[target.removeprefix("u.")]) for target in targets) for row in self.parents}
        return lambda rows: sum(
            any(sound and None not in key and key not in known for key, sound in self._keys(paths, row)) for row in rows
        )
