"""Random documents that are valid under a JSON Schema of ODCS, with awkward values wherever it allows any."""

import itertools
import random

SCALARS = [0, 1, 2.5, -3, 10**30, True, False, None, "", "x", "5", "2026-03-01"]
ARGUMENT_KEYS = ["validValues", "missingValues", "properties", "pattern", "format", "validValue", "minProperties"]
FREE_KEYS = [*ARGUMENT_KEYS, "check", "method", "threshold", "expression", "minimum", "source", "mustBeLess", "owner"]
REFERENCES = ["n1.n2", "n1.n3", "nowhere.x", "schema/n1/properties/n2", "other.yaml#/schema/a/properties/b"]
BOUNDS = ["2026-03-01", "01/03/2026", "10:00", "today", ""]
TEXTS = {
    "property": ["latency", "frequency", "timeOfAvailability", "latncy", "retention", "distance", "source", "schedule"],
    "value": ["6", "daily", "quarterly", "real-time", "09:00", "25:00", "P1D", "1-2 days", ""],
    "unit": ["h", "m", "rows", "percent", "EUR", "CET", ""],
    "format": ["yyyy-MM-dd", "yyyy-MM-ddTHH:mm:ssZ", "YYYY-MM-DD", "%d.%m.%Y", "email", "csv", "[", ""],
    "pattern": ["^a", "(", ""],
    "rule": ["nullCount", "validValues", "duplicateCount", "rowCount", "countCheck", "distance", "nulCount"],
    "engine": ["soda", "contract-ops", "contractops"],
    "implementation": ["check: condition", "{check: condition, expression: n2 > 0}", "{check: distance}", "a: ["],
    "query": ["SELECT 0", "not SQL"],
    "physicalType": ["varchar(3)", "decimal(5,2)", "timestamp", "map<string,int>", "struct", "array<int>", "odd"],
    "defaultTimezone": ["Europe/Berlin", "UTC+1", ""],
    "encoding": ["utf-8", "EBCDIC"],
    "schedule": ["0 6 * * *", "0 30 * * *", "nightly", ""],
    "location": ["sftp://127.0.0.1/t"],
    "id": ["a", "b", "c"],
    **dict.fromkeys(["from", "to", "element", "slaDefaultElement"], REFERENCES),
    **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], BOUNDS),
}
# The keys that lead to rules are chosen more often than the others.
LIKELY_KEYS = {"schema", "properties", "quality", "logicalType", "logicalTypeOptions", "slaProperties", "type", "unit"}
LIKELY_KEYS |= {"arguments", "items"}
MAX_DEPTH = 7


class Generator:
    def __init__(self, schema, seed):
        self.root = schema
        self.random = random.Random(seed)
        self.names = (f"n{number}" for number in itertools.count(1))

    def document(self):
        return self.value(self.root, "", 0) | {"apiVersion": self.root["properties"]["apiVersion"]["default"]}

    def resolve(self, reference):
        schema = self.root
        for step in reference.split("/")[1:]:
            schema = schema[step]
        return schema

    def parts(self, schema):
        """Yield a schema and those that it includes, with one choice from each of its alternatives."""
        yield schema
        included = list(schema.get("allOf", ()))
        included += [self.resolve(schema["$ref"])] if "$ref" in schema else []
        included += [self.random.choice(schema[key]) for key in ("oneOf", "anyOf") if key in schema]
        for part in included:
            yield from self.parts(part)

    def value(self, schema, key, depth):
        parts = list(self.parts(schema))
        merged = {keyword: value for part in parts for keyword, value in part.items()}
        kind = merged.get("type")
        if "enum" in merged:
            return self.random.choice(merged["enum"])
        match self.random.choice(kind) if isinstance(kind, list) else kind:
            case "object":
                return self.mapping(parts, depth)
            case "array":
                return self.items(merged, key, depth)
            case "string":
                return next(self.names) if key == "name" else self.random.choice(TEXTS.get(key, ["x", "é 'y'"]))
            case "integer" | "number":
                return self.random.choice([1, 2, 3.0, 40, 10**6])
            case "boolean":
                return self.random.random() < 0.5
            case "null":
                return None
        return self.random.choice(SCALARS)

    def items(self, schema, key, depth):
        count = max(self.random.randint(1, 2), schema.get("minItems", 0))
        return [self.value(schema.get("items", {}), key, depth + 1) for _ in range(count)]

    def mapping(self, parts, depth):
        made = {}
        self.fill(made, parts, depth)
        if depth >= MAX_DEPTH and any("primaryKey" in part.get("properties", ()) for part in parts):
            made["logicalType"] = "string"  # a field that needs no members
        for part in parts:
            if "if" in part and self.holds(part["if"], made):
                self.fill(made, list(self.parts(part["then"])), depth)
        for part in parts:
            for key in part.get("not", {}).get("required", ()):
                made.pop(key, None)
        is_closed = any(
            False in (part.get("additionalProperties"), part.get("unevaluatedProperties")) for part in parts
        )
        is_free_form = not any("properties" in part for part in parts)
        if not is_closed and (is_free_form or self.random.random() < 0.2):
            values = [*SCALARS, ["n2"], "condition", "distance", {"a": 1}]
            made.setdefault(self.random.choice(FREE_KEYS), self.random.choice(values))
        return made

    def fill(self, made, parts, depth):
        """Add the required keys and some others. A key that is there already is made again, by the narrower schema."""
        required = {key for part in parts for key in part.get("required", ())}
        schemas = {key: schema for part in reversed(parts) for key, schema in part.get("properties", {}).items()}
        for key, schema in schemas.items():
            chance = 0.85 if key in LIKELY_KEYS else 0.15
            is_chosen = depth < MAX_DEPTH and self.random.random() < chance
            if key in required or key in made or is_chosen:
                made[key] = self.value(schema, key, depth + 1)

    def holds(self, condition, made):
        if "anyOf" in condition:
            return any(self.holds(alternative, made) for alternative in condition["anyOf"])
        if not made.keys() >= set(condition.get("required", ())):
            return False
        expected = condition["properties"].items()
        return all(key not in made or made[key] == schema.get("const", made[key]) for key, schema in expected)
