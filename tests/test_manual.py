"""Checks the manual: the tutorial runs as written, links resolve, and every drop reason is defined."""

import contextlib
import re
import runpy
import shlex
import sys

import pytest

from pipelines import chat, ranking, shards
from pipelines.mining.filters import registry
from pipelines.sources.registry import SOURCES, get_source_class
from tests.helpers import EXAMPLES, ROOT
from tests.serving.fakes import run_server
from trainer.pages import address, web
from trainer.serving.settings import ServerConfig

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), EXAMPLES / "README.md"])
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
JOB_MODULES = {"mining": registry, "shards": shards, "messages": chat, "preferences": ranking}


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def run_commands(script, monkeypatch):
    for line in script.replace("\\\n", " ").splitlines():
        python, flag, *command = shlex.split(line, comments=True)
        assert (python, flag) == ("python", "-m")
        monkeypatch.setattr(sys, "argv", command)
        runpy.run_module(command[0], run_name="__main__")


@pytest.fixture
def server_urls(monkeypatch):
    """Patches servers to run in the background on a free port, and yields their URLs."""
    urls = []
    with contextlib.ExitStack() as servers:
        monkeypatch.setattr(ServerConfig, "listen", lambda self: address.listen(self.host, 0))
        monkeypatch.setattr(
            web, "run_server", lambda app, listener: urls.append(servers.enter_context(run_server(app)))
        )
        monkeypatch.setenv("no_proxy", "*")
        yield urls


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")  # Other tests import the commands.
@pytest.mark.integration
def test_tutorial_runs_and_prints_the_documented_output(tmp_path, monkeypatch, capsys, server_urls):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    blocks = CODE_BLOCK.findall((ROOT / "docs/tutorial.md").read_text(encoding="utf-8"))
    assert {language for language, _ in blocks} == {"sh", "python", "text"}

    variables, output = {}, ""
    for language, block in blocks:
        if language == "text":  # The expected output of the previous block; "..." matches anything.
            pattern = ".*".join(re.escape(part.strip()) for part in block.split("..."))
            assert re.search(pattern, output, re.DOTALL), f"expected output:\n{block}\nactual output:\n{output}"
            continue
        if language == "sh":
            run_commands(block, monkeypatch)
        else:
            exec(block.replace(f"http://127.0.0.1:{ServerConfig.port}", "".join(server_urls)), variables)
        stdout, stderr = capsys.readouterr()
        output = stderr + stdout


def read_anchors(page):
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_anchors_and_source_paths_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^#)]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in read_anchors(target)
    for path in re.findall(r"`((?:pipelines|schemas|trainer|benchmarks|tests)/[\w/.]*)`", read_prose(page)):
        assert (ROOT / path).exists()


@pytest.mark.parametrize("name", [*SOURCES, *JOB_MODULES])
def test_every_declared_drop_reason_is_documented(name):
    reasons = JOB_MODULES[name].DROP_REASONS if name in JOB_MODULES else get_source_class(name).drop_reasons
    # A definition is a list item that starts with the reasons that it defines.
    terms = re.findall(r"^- ((?:`\w+`(?:, )?)+): \S", "".join(map(read_prose, PAGES)), re.MULTILINE)
    assert reasons
    assert set(reasons) - set(re.findall(r"\w+", " ".join(terms))) == set()
