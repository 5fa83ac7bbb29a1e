"""A stand-in for a Databricks workspace, which speaks the connector's Thrift protocol and has Spark run the SQL.

It is written from the connector's own definitions. It shows that the connector takes our arguments and that Spark takes
our SQL, and not how the service behaves.
"""

import base64
import ssl
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import sqlglot

from contract_ops_tests.relay import ThreadServer
from contract_ops_tests.warehouses import new_name, write_certificate

TOKEN, CLIENT_ID, CLIENT_SECRET, WAREHOUSE = "dapi-hunter2", "monitor", "hunter2-of-a-principal", "abc123"


class DatabricksServer(ThreadServer):
    """`run(statement)` gives an Arrow table, or raises the error that the client gets."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.statements, self.configurations = folder, [], []
        self.run = lambda statement: pa.table({"result": pa.array([], pa.string())})
        certificate = str(write_certificate(folder / "tls.pem"))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "tls.pem")
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.host = f"https://127.0.0.1:{self.port}"
        self.entry = {"type": "databricks", "catalog": "spark_catalog", "schema": new_name()}
        self.variables = {"DATABRICKS_HOST": self.host, "DATABRICKS_TOKEN": TOKEN, "DATABRICKS_WAREHOUSE_ID": WAREHOUSE}
        self.variables |= {"SSL_CERT_FILE": certificate, "REQUESTS_CA_BUNDLE": certificate}

    def store(self, tables, spark):
        """Put Arrow tables in Spark's catalog, and return the server entry."""
        session, schema = spark.newSession(), self.entry["schema"]
        session.conf.set("spark.sql.session.timeZone", "Pacific/Chatham")
        session.conf.set("spark.sql.adaptive.enabled", "false")
        session.sql(f"CREATE SCHEMA IF NOT EXISTS {schema} LOCATION '{self.folder}/schema'")
        for name, rows in tables.items():
            pq.write_table(rows, path := self.folder / f"{new_name()}.parquet")
            session.sql(f"DROP TABLE IF EXISTS {schema}.{name}")
            session.sql(f"CREATE TABLE {schema}.{name} USING parquet LOCATION '{path}'")
        self.run = lambda statement: session.sql(statement).toArrow()
        return self.entry

    def answer(self, request, body):
        login = request.headers.get("Authorization")
        if request.path.endswith("databricks-config"):
            return 200, {"oidc_endpoint": f"{self.host}/oidc", "workspace_id": "1"}
        if request.path.endswith("oauth-authorization-server"):
            return 200, {"authorization_endpoint": f"{self.host}/authorize", "token_endpoint": f"{self.host}/token"}
        if request.path == "/token":
            if login != "Basic " + base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode():
                return 401, {"error": "invalid_client", "error_description": "Client authentication failed"}
            return 200, {"access_token": TOKEN, "token_type": "Bearer", "expires_in": 3600}
        if request.path != f"/sql/1.0/warehouses/{WAREHOUSE}":
            return (200 if request.command == "GET" else 404), {}
        return (200, self._call(body)) if login == f"Bearer {TOKEN}" else (401, {})

    def _call(self, body):
        from databricks.sql.thrift_api.TCLIService import TCLIService
        from thrift.protocol.TBinaryProtocol import TBinaryProtocol
        from thrift.transport.TTransport import TMemoryBuffer

        reply = TMemoryBuffer()
        TCLIService.Processor(_Service(self)).process(TBinaryProtocol(TMemoryBuffer(body)), TBinaryProtocol(reply))
        return reply.getvalue()


class _Service:
    def __init__(self, server):
        from databricks.sql.thrift_api.TCLIService import ttypes

        self.server, self.types = server, ttypes
        self.success = ttypes.TStatus(ttypes.TStatusCode.SUCCESS_STATUS)
        self.handle = ttypes.THandleIdentifier(uuid.uuid4().bytes, b"secret")

    def OpenSession(self, request):
        self.server.configurations.append(request.configuration)
        return self.types.TOpenSessionResp(
            self.success,
            self.types.TProtocolVersion.SPARK_CLI_SERVICE_PROTOCOL_V8,
            self.types.TSessionHandle(self.handle),
            canUseMultipleCatalogs=True,
        )

    def CloseSession(self, request):
        return self.types.TCloseSessionResp(self.success)

    def ExecuteStatement(self, request):
        types = self.types
        self.server.statements.append(request.statement)
        try:
            if "SELECT" in request.statement:
                sqlglot.parse_one(request.statement, dialect="databricks")
            rows = self.server.run(request.statement)
        except Exception as error:
            return types.TExecuteStatementResp(types.TStatus(types.TStatusCode.ERROR_STATUS, errorMessage=str(error)))
        any_type = types.TTypeDesc([types.TTypeEntry(types.TPrimitiveTypeEntry(types.TTypeId.STRING_TYPE))])
        metadata = types.TGetResultSetMetadataResp(
            self.success,
            types.TTableSchema([types.TColumnDesc(name, any_type, 0) for name in rows.column_names]),
            resultFormat=types.TSparkRowSetType.ARROW_BASED_SET,
            lz4Compressed=False,
            arrowSchema=rows.schema.serialize().to_pybytes(),
        )
        batches = [types.TSparkArrowBatch(batch.serialize().to_pybytes(), len(batch)) for batch in rows.to_batches()]
        results = types.TSparkDirectResults(
            types.TGetOperationStatusResp(self.success, types.TOperationState.FINISHED_STATE),
            metadata,
            types.TFetchResultsResp(self.success, False, types.TRowSet(0, [], arrowBatches=batches)),
            types.TCloseOperationResp(self.success),
        )
        operation = types.TOperationHandle(self.handle, types.TOperationType.EXECUTE_STATEMENT, True)
        return types.TExecuteStatementResp(self.success, operation, results)
