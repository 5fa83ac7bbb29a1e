"""Database servers and warehouse emulators on loopback, for the tests and the benchmarks."""

import getpass
import shutil
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

from contract_ops_tests.building import program
from contract_ops_tests.servers import free_port


def new_name():
    return f"test_{uuid.uuid4().hex}"


class Server:
    """A process with a folder and a port of its own. A subclass has `command`, and `is_ready` for the wait."""

    environment = None

    def __enter__(self):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix=f"{type(self).__name__.lower()}-")), free_port()
        self.prepare()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        """Write what the server needs in its folder before its first start."""

    def start(self):
        log = self.folder / "server.log"
        with log.open("a") as output:
            options = {"cwd": self.folder, "env": self.environment, "stdout": output, "stderr": output}
            self.process = subprocess.Popen(self.command(), **options)
        deadline = time.monotonic() + 180
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"{type(self).__name__} did not start: {log.read_text()[-3000:]}")
            time.sleep(0.1)

    def stop(self):
        """At once, as in a crash."""
        self.process.kill()
        self.process.wait()


class MariaDB(Server):
    """Its user `root` has no password. The default collation ignores case and trailing spaces, as in most set-ups."""

    def __init__(self):
        self.daemon, self.installer = program("mariadbd", "/usr/sbin"), program("mariadb-install-db")

    def prepare(self):
        options = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        subprocess.run([self.installer, *self._options(), *options], check=True, stdout=subprocess.DEVNULL)

    def command(self):
        address = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/socket"]
        text = ["--character-set-server=utf8mb4", "--collation-server=utf8mb4_general_ci"]
        return [self.daemon, *self._options(), *address, *text, f"--user={getpass.getuser()}"]

    def is_ready(self):
        import pymysql

        try:
            return self.execute("SELECT 1")
        except pymysql.OperationalError:
            return False

    def url(self, database=""):
        return f"mysql+pymysql://root@127.0.0.1:{self.port}/{database}"

    def connect(self, database=None):
        import pymysql

        return pymysql.connect(host="127.0.0.1", port=self.port, user="root", database=database, autocommit=True)

    def execute(self, statement, database=None):
        with self.connect(database) as connection, connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else None

    def new_database(self):
        name = new_name()
        self.execute(f"CREATE DATABASE {name}")
        return name

    def _options(self):
        quick = ["--innodb-log-file-size=16M", "--innodb-flush-log-at-trx-commit=0", "--skip-name-resolve"]
        return ["--no-defaults", f"--datadir={self.folder}/data", *quick]
