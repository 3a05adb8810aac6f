import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from dq_platform.engines.router import has_spark
from dq_platform_tests.support import Lab, Reply, need

for name in [name for name in os.environ if name.startswith(("AWS_", "DQ_", "DAGSTER_"))]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    DAGSTER_DISABLE_TELEMETRY="1",
    SPARK_LOCAL_IP="127.0.0.1",
)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# One worker takes all of Spark's tests, so that one JVM starts.
SPARK = pytest.param("spark", marks=[pytest.mark.slow, pytest.mark.xdist_group("spark")])


def need_spark():
    need(has_spark() and shutil.which("java"), "the spark extra and Java")


@pytest.fixture(params=["polars", "duckdb", SPARK])
def engine(request):
    if request.param == "spark":
        need_spark()
    return request.param


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path / "a project (é)")


@pytest.fixture
def engine_lab(tmp_path, engine):
    lab = Lab(tmp_path / "project", engine)
    lab.configure(engines={"spark": {"config": {"spark.sql.shuffle.partitions": 2}}})
    return lab


@pytest.fixture
def dq(lab, capsys, monkeypatch):
    """The command, in this process, which saves importing Dagster each time."""
    from dq_platform.cli.main import execute

    monkeypatch.chdir(lab.root)
    monkeypatch.setenv("DQ_PROJECT", "")

    def run(*arguments, code=0):
        capsys.readouterr()
        reply = Reply(execute([str(argument) for argument in arguments]), *capsys.readouterr())
        assert reply.code == code, reply.out + reply.err
        return reply

    return run
