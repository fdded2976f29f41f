import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bayesgate import tools
from bayesgate.errors import UserError


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv(tools.CACHE_VARIABLE, str(tmp_path / "a cache"))


def stand_in(folder, name, version):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\necho '{name} {version}'\n")
    (folder / name).chmod(0o755)
    return folder / name


def test_a_result_is_made_once_however_many_ask():
    made = []

    def make(folder):
        made.append(folder)
        time.sleep(0.1)
        (folder / "result").write_text("whole")

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: (tools.cached("k", ["x"], make) / "result").read_text(), range(4)))
    assert (results, len(made)) == (["whole"] * 4, 1)


def test_keys_that_differ_only_in_their_joints_differ():
    assert tools.fingerprint(["ab", "c"]) != tools.fingerprint(["a", "bc"])


def test_what_a_killed_run_left_is_not_used():
    left = tools.cache_folder() / "k" / tools.fingerprint(["x"])
    left.mkdir(parents=True)
    (left / "half").touch()
    folder = tools.cached("k", ["x"], lambda folder: (folder / "whole").touch())
    assert (folder / "whole").exists()
    assert not (folder / "half").exists()


def test_a_cache_that_cannot_be_written_names_the_way_out():
    tools.cache_folder().touch()
    with pytest.raises(UserError, match=tools.CACHE_VARIABLE):
        tools.cached("k", [], print)


@pytest.mark.parametrize(("version", "own"), [("5.036", True), ("10.1", True), ("5.006", False)])
def test_the_users_tool_is_used_if_new_enough(tmp_path, monkeypatch, version, own):
    package = tools.Package(f"tool{version.replace('.', '-')}", ("tool",), oldest=(5, 36), version_flag="-V")
    mine = stand_in(tmp_path / "mine", package.program, version)
    monkeypatch.setenv("PATH", f"{mine.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(
        tools, "_fetch", lambda package, prefix: stand_in(prefix / "bin", package.program, "6.0")
    )
    assert (tools.find(package).path == mine) == own


def test_a_failed_fetch_names_the_command_that_gets_the_tool(monkeypatch):
    async def offline(*arguments, **options):
        raise ConnectionError("no network")

    monkeypatch.setattr("rattler.solve", offline)
    with pytest.raises(tools.ToolError, match=r"(?s)no network.*conda install -c conda-forge 'absent>=1'"):
        tools.find(tools.Package("absent-tool", ("absent>=1",)))


def test_a_failure_shows_the_end_of_the_log():
    with pytest.raises(tools.ToolError, match=r"(?s)Counter failed with status 3:\n75\n.*99$"):
        tools.run([sys.executable, "-c", "print(*range(100), sep='\\n'); exit(3)"], name="Counter")


def test_an_interrupt_ends_tools_in_other_threads(tmp_path):
    started = tmp_path / "started"
    with pytest.raises(KeyboardInterrupt), tools.side_by_side(1) as pool:
        # The inner sleep holds the pipe open, so the pool ends only if it is killed as well.
        # The zeros overfill that pipe, so `started` appears only once the thread is reading it.
        script = "sleep 600 & head -c 2000000 /dev/zero; touch started; wait"
        job = pool.submit(tools.run, ["sh", "-c", script], cwd=tmp_path)
        while not started.exists():
            time.sleep(0.01)
        raise KeyboardInterrupt
    assert isinstance(job.exception(), tools.ToolError)
    assert tools.run(["echo", "again"]) == "again\n"


@pytest.mark.parametrize("left", [b"", b"who", b"\0" * 5, None])
def test_a_result_that_was_damaged_is_made_again(left):
    def result():
        return tools.cached("k", ["x"], lambda folder: (folder / "a.so").write_bytes(b"whole")) / "a.so"

    result().unlink() if left is None else result().write_bytes(left)
    assert result().read_bytes() == b"whole"
