"""A standalone Spark master with workers, on loopback. Each worker has its own disk folders."""

import json
import os
import sys
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from dq_platform_tests.services import free_port, running

ON_LOOPBACK = {"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false"}


def spark_variables():
    import pyspark

    return {"SPARK_HOME": str(Path(pyspark.__file__).parent), "PYSPARK_PYTHON": sys.executable}


@dataclass
class Cluster:
    url: str
    page: int
    workers: list = field(default_factory=list)

    def status(self):
        with urllib.request.urlopen(f"http://127.0.0.1:{self.page}/json/") as reply:
            return json.load(reply)

    def answers(self):
        """The master's port is open a moment before its pages are there."""
        with suppress(OSError, ValueError):
            return bool(self.status())

    def kill_a_worker(self):
        """With its executor and their Python processes, as when a machine goes."""
        worker = psutil.Process(self.workers.pop().pid)
        for process in (worker, *worker.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def standalone(folder, workers, memory="2g", **variables):
    """`variables` are set for the workers, and so for their executors."""
    port, env = free_port(), os.environ | spark_variables() | {"SPARK_LOCAL_IP": "127.0.0.1"}
    cluster, start = Cluster(f"spark://127.0.0.1:{port}", free_port()), f"{env['SPARK_HOME']}/bin/spark-class"
    master = [start, "org.apache.spark.deploy.master.Master", "-p", port, "--webui-port", cluster.page]
    quiet = env | {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}
    with ExitStack() as stack:
        stack.enter_context(running([*master, "-h", "127.0.0.1"], folder / "master.log", cluster.answers, env=quiet))
        for number in range(workers):
            own = folder / f"worker{number}"
            worker = [start, "org.apache.spark.deploy.worker.Worker", "-h", "127.0.0.1", "--webui-port", free_port()]
            started = running(
                [*worker, "-d", own, "-c", 1, "-m", memory, cluster.url],
                own.with_suffix(".log"),
                lambda: len(cluster.status()["workers"]) > len(cluster.workers),
                env=env | {"SPARK_LOCAL_DIRS": str(own / "disk")} | variables,
            )
            cluster.workers.append(stack.enter_context(started))
        yield cluster
