import json
import re
import threading
import time
import tomllib
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import jwt
import psycopg
import pytest
import yaml
from cryptography.hazmat.primitives.asymmetric import ec

from dq_platform.authoring.loading import load_declarations
from dq_platform.authoring.scaffold import dagster_home
from dq_platform_tests.deploy import DEPLOY, ROOT
from dq_platform_tests.deploy.composing import DOCKERFILE, FILE, IMAGE_VARIABLES, VARIABLE, Compose, services
from dq_platform_tests.services import postgres, postgres_programs, wait_until
from dq_platform_tests.support import need

VARIABLES = {
    "PROJECT_FOLDER": "/shop",
    "POSTGRES_ADMIN_PASSWORD": "administrator",
    "DQ_DATABASE_PASSWORD": "p@ss/w:o#r%40d? '$\\",
    "DQ_SESSION_KEY": "k" * 32,
}
SERVICES = services(VARIABLES)
RUNS_AND_LOCATIONS = """{
    runsOrError {... on Runs {results {jobName}}}
    repositoriesOrError {... on RepositoryConnection {nodes {location {name}}}}
}"""


def test_no_secret_has_a_default():
    used = {name: kind for name, kind, _ in VARIABLE.findall(FILE.read_text())}
    assert dict(re.findall(r"^(\w+)=(.*)", (DEPLOY / ".env.example").read_text(), re.M)) == dict.fromkeys(used, "")
    written = yaml.safe_load(FILE.read_text())["services"].values()
    secrets = [value for each in written for key, value in each["environment"].items() if re.search("PASS|KEY", key)]
    assert {VARIABLE.fullmatch(value)[2] for value in secrets} == {"?"}


def test_only_the_console_can_be_published_beyond_loopback():
    def published(services):
        return {name: each["ports"] for name, each in services.items() if "ports" in each or "network_mode" in each}

    assert published(SERVICES) == {"webserver": ["127.0.0.1:3000:3000"], "serve": ["127.0.0.1:8000:8000"]}
    opened = published(services(VARIABLES | {"SERVE_ADDRESS": "192.0.2.1"}))
    assert opened == {"webserver": ["127.0.0.1:3000:3000"], "serve": ["192.0.2.1:8000:8000"]}


def test_every_service_has_a_health_check_and_waits_for_the_migration():
    def awaited(name):
        direct = SERVICES[name].get("depends_on", {})
        return {(other, how["condition"]) for other, how in direct.items()}.union(*map(awaited, direct))

    assert [name for name, each in SERVICES.items() if "healthcheck" not in each] == ["migrate"]
    for name in set(SERVICES) - {"postgres", "migrate"}:
        assert awaited(name) >= {("postgres", "service_healthy"), ("migrate", "service_completed_successfully")}


def test_the_instance_has_the_embedded_ones_settings(lab):
    embedded = yaml.safe_load((dagster_home(load_declarations(lab.root)) / "dagster.yaml").read_text())
    del embedded["event_log_storage"]
    deployed = yaml.safe_load((DEPLOY / "compose/dagster.yaml").read_text())
    assert {key: deployed.get(key) for key in embedded} == embedded


def test_the_image_is_locked_is_not_root_and_has_what_the_wheel_needs():
    assert re.findall("^USER (.*)", DOCKERFILE, re.M) == ["10001:10001"]
    assert set(re.findall(r"uv sync \S+ \S+", DOCKERFILE)) == {"uv sync --locked --no-dev"}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {"pyproject.toml", "uv.lock", "LICENSE", project["project"]["readme"]}
    needed |= {*wheel["packages"], *wheel["force-include"]}
    copied = {name for line in re.findall("^COPY (?!--from)(.*)", DOCKERFILE, re.M) for name in line.split()[:-1]}
    assert copied == set(re.findall("^!(.*)", (ROOT / ".dockerignore").read_text(), re.M)) == needed


def test_a_projects_image_leaves_out_all_that_git_does(lab, dq):
    dq("init")
    private = {line.rstrip("/") for line in (lab.root / ".gitignore").read_text().split()}
    left_out = {line.removeprefix("**/") for line in (DEPLOY / "project.Dockerfile.dockerignore").read_text().split()}
    assert ".secrets" in private and private <= left_out


@pytest.fixture
def issuer(tmp_path):
    """Its address, and a bearer token of a steward."""
    key, folder = ec.generate_private_key(ec.SECP256R1()), tmp_path / "issuer"
    (folder / ".well-known").mkdir(parents=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        (folder / ".well-known/openid-configuration").write_text(json.dumps({"issuer": url, "jwks_uri": f"{url}/keys"}))
        public = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "1"}
        (folder / "keys").write_text(json.dumps({"keys": [public]}))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        claims = {"iss": url, "aud": "dq-platform", "sub": "ada", "exp": time.time() + 3600}
        yield url, jwt.encode(claims, key, "ES256", {"kid": "1"})
        server.shutdown()


@pytest.fixture
def compose(lab, tmp_path):
    """With PostgreSQL up as its image leaves it: the script has run, and the platform needs its password."""
    need(programs := postgres_programs(), "PostgreSQL")
    with postgres(programs) as url:
        compose = Compose(tmp_path, VARIABLES | {"PROJECT_FOLDER": str(lab.root)}, urlsplit(url).port)
        script = DEPLOY / compose.mounts("postgres")["/docker-entrypoint-initdb.d/databases.sql"]
        made = compose.run("postgres", [str(programs / "psql"), url, "-X", "-v", "ON_ERROR_STOP=1", "-f", str(script)])
        assert made.returncode == 0, made.stderr
        with psycopg.connect(url) as admin:
            rules = Path(admin.execute("SHOW hba_file").fetchone()[0])
            rules.write_text("host all dq 127.0.0.1/32 scram-sha-256\n" + rules.read_text())
            admin.execute("SELECT pg_reload_conf()")
        assert compose.is_healthy("postgres", PATH=str(programs))
        yield compose


def outside_the_cache(root):
    return {path: path.stat().st_mtime_ns for path in root.rglob("*") if ".dq" not in path.parts and path.is_file()}


@pytest.mark.slow
@pytest.mark.system
def test_the_services_take_a_file_from_landing_to_good(lab, dq, compose, issuer, tmp_path):
    dq("init")
    example = (DEPLOY / "compose/dq.yaml").read_text()
    assert compose.mounts("code")["/data"] == compose.mounts("serve")["/data"]
    settings = example.replace("/data", str(tmp_path / "data")).replace("https://login.example.com", issuer[0])
    lab.configure(
        **yaml.safe_load(settings), sensors={"every": "2s", "quiet": "1s"}, teams={"shop": {"members": ["ada"]}}
    )
    with (lab.root / "datasets/orders.yaml").open("a") as declaration:
        declaration.write("gate: {approval: true}\n")
    lab.file((lab.root / "samples/orders.csv").read_text(), "landing/orders/monday.csv")
    mounted = outside_the_cache(lab.root)
    assert compose.mounts("code")[f"{IMAGE_VARIABLES['DQ_PROJECT']}/.dq"] == "cache"

    migrated = compose.run("migrate", compose.services["migrate"]["command"])
    assert migrated.returncode == 0, migrated.stdout + migrated.stderr
    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(compose.on_loopback(compose.services["code"]["environment"]["DQ_STATE_URL"]))
    assert not (compose.is_healthy("webserver") or compose.is_healthy("serve"))

    with ExitStack() as up:
        up.enter_context(compose.up("serve"))
        up.enter_context(compose.up("code"))
        compose.wait_for("code")
        up.enter_context(compose.up("daemon"))
        up.enter_context(compose.up("webserver"))
        compose.wait_for("serve")

        orders = compose.on_loopback("http://127.0.0.1:8000/v1/datasets/orders")
        assert httpx.get(f"{orders}/state").status_code == 401
        steward = up.enter_context(httpx.Client(headers={"Authorization": f"Bearer {issuer[1]}"}, timeout=120))
        (held,) = wait_until(lambda: steward.get(f"{orders}/state").json()["held"], explain=compose.logs)
        approval = steward.post(f"{orders}/versions/{held}/approve", json={"reason": "as expected"})
        assert approval.json().get("decision") == "promoted", approval.text
        assert steward.get(f"{orders}/state").json()["state"] == "good"

        compose.wait_for("webserver")
        compose.wait_for("daemon")
        graphql = compose.on_loopback("http://127.0.0.1:3000/graphql")
        seen = httpx.post(graphql, json={"query": RUNS_AND_LOCATIONS}, timeout=60).json()["data"]
        assert seen["repositoriesOrError"]["nodes"] == [{"location": {"name": "dq_platform"}}]
        jobs = [run["jobName"] for run in seen["runsOrError"]["results"]]
        assert jobs == ["__ASSET_JOB", "dq_ingest"], "the approval's and the sensor's"

    assert list(tmp_path.glob("data/lake/silver/orders/*/_delta_log/*.json"))
    assert not (lab.root / ".dq/state.db").exists()
    assert outside_the_cache(lab.root) == mounted, "the project is mounted read-only"
