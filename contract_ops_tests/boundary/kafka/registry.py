"""A schema registry on loopback whose id 1 is one Avro schema, which may refer to `ENUM`."""

from contract_ops_tests.boundary.kafka.messages import ENUM
from contract_ops_tests.registry_server import RegistryServer, Schema


def serving(schema):
    return RegistryServer(
        Schema(1, "t-value", schema, references=[{"name": "State", "subject": "s", "version": 1}]),
        Schema(2, "s", ENUM),
        Schema(7, "other-value", "message t {}", type="PROTOBUF"),
    )
