import re
import runpy
import shlex
import sys
from pathlib import Path

import dagster as dg
import polars as pl
import pytest
import typer

from dq_platform.authoring.loading import load_declarations, load_without_errors
from dq_platform.cli.main import app
from dq_platform.model.settings import Settings

ROOT = Path(__file__).parent.parent
COMMANDS = typer.main.get_command(app)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def plugin(lab, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/pipelines.md").read_text(), re.DOTALL)
    lab.file(code, "my_components.py")


def test_the_plugin_example_runs(lab, dq, plugin):
    lab.configure(plugins=["my_components"])
    for up_to in (3, 5):
        source = {"type": "counter", "up_to": up_to, "cursor": {"column": "n"}}
        lab.declare(
            columns={"n": {"type": "integer"}}, key=["n"], source=source, sinks=[{"type": "feather", "folder": "out"}]
        )
        dq("run", "things")
    assert sorted(pl.read_ipc(file)["n"].to_list() for file in lab.root.glob("out/*")) == [[1, 2, 3], [4, 5]]
    lab.declare(columns={"n": {"type": "integer"}}, sinks=[{"type": "feather", "foldr": "out"}])
    assert "did you mean 'folder'" in dq("lint", code=2).err
    lab.configure(plugins=["absent"])
    assert "dq.yaml:2: plugins: absent cannot register" in dq("lint", code=2).err


@pytest.mark.parametrize("page", [page for page in PAGES if "```yaml" in page.read_text()], ids=lambda page: page.name)
def test_the_yaml_in_the_docs_is_valid(lab, plugin, page):
    # A block that names its file, as in ```yaml tests/orders.yaml, is run by its page's own test.
    blocks = re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
    datasets = [block for block in blocks if block.startswith("version:")]
    rules = [block for block in blocks if block.startswith("- ")]
    for number, block in enumerate(datasets):
        if sum(block.splitlines()[1] in other for other in datasets) > 1:  # one dataset, as it is for several sources
            block = block.replace("name: ", f"name: way_{number}_", 1)
        lab.file(block + "".join(["assertions:\n", *rules] if rules and not number else []), f"datasets/{number}.yaml")
    assert len(load_without_errors(lab.root).datasets) == len(datasets)
    for block in set(blocks) - {*datasets, *rules}:
        lab.file(block, "dq.yaml")
        assert (load_declarations(lab.root).settings.model_dump() == Settings().model_dump()) == (
            page.name == "yaml.md"
        )


def test_every_command_and_flag_is_in_the_reference():
    table = (ROOT / "docs/commands.md").read_text()
    top = COMMANDS.commands
    nested = {f"{group} {name}": each for group in top for name, each in getattr(top[group], "commands", {}).items()}
    for name, command in (top | nested).items():
        (row,) = re.findall(rf"^\| .*`dq {name}[ `].*", table, re.MULTILINE)[-1:]
        flags = {flag for option in command.params for flag in option.opts if flag.startswith("--")}
        assert {flag for flag in flags if flag not in row} <= {"--json", "--project"}, name


def test_the_tutorial_goes_as_it_says(lab, dq, monkeypatch):
    for kind, name, text in re.findall(
        r"```(\w+) ?(\S*)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL
    ):
        if kind == "edit":
            old = Path(name).read_text()
            line = re.search(rf"(?m)^{re.escape(text.partition(':')[0])}:.*\n", old)
            Path(name).write_text(old.replace(line[0], text) if line else old + text)
        elif kind != "console":
            Path(name or "datasets/sales.yaml").write_text(text)
        for command, shown in re.findall(r"\$ (.*)\n([^$]*)", text if kind == "console" else ""):
            program, *arguments = shlex.split(command)
            if program == "cd":
                monkeypatch.chdir(*arguments)
                continue
            printed = dq(*arguments, code=int(bool(re.search("held|is blocked|would have stopped", shown)))).out
            assert [line for line in shown.splitlines() if line not in printed] == [], printed


def test_the_readmes_commands_run(lab, dq, monkeypatch):
    (block,) = re.findall(
        r"^    dq init shop && cd shop\n((?:    dq .*\n)+)", (ROOT / "README.md").read_text(), re.MULTILINE
    )
    dq("init", "shop")
    monkeypatch.chdir("shop")
    commands = (shlex.split(line, comments=True)[1:] for line in block.splitlines())
    assert [bool(dq(*each).out) for each in commands if each[0] not in ("dev", "serve")] == [True] * 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_exist(page):
    text = page.read_text()
    for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], (
                path,
                heading,
            )
    for words in re.findall(r"(?m)(?:`|^    |^\$ )dq ([a-z][^`#\n]*)", text):
        command = COMMANDS
        for word in words.split()[:2]:
            command = command.commands[word] if hasattr(command, "commands") and word[0].islower() else command
        known = {flag for option in command.params for flag in option.opts}
        assert set(re.findall(r"--[a-z-]+", words)) <= known, words


def test_the_api_example_runs(lab, dq):
    dq("init")
    dq("ingest", "orders", "samples/orders.csv")
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    example = runpy.run_path(str(lab.file(code, "example.py")))
    dg.Definitions.validate_loadable(example["defs"])
    assert dg.materialize([example["revenue"]]).output_for_node("revenue") == 1480


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_table_runs_into_another(page):
    for table in re.findall(r"(?m)(?:^\|.*\n)+", page.read_text()):
        assert len(re.findall(r"(?m)^\|[-:|]+$", table)) == 1, table
