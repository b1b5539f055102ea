"""What users install: the .deb and `meson install`, both from a clone, used outside of it."""
import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from conftest import ROOT
from harness import PATIENCE, WALK, wait_for

RELEASED = ROOT / "tests" / "fixtures" / "libfilterd-0.1.0"

pytestmark = [pytest.mark.heavy,
              pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")]


def run(*command, stdin=None, **env):
    done = subprocess.run(list(map(str, command)), env={**os.environ, **env}, input=stdin, cwd="/",
                          capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installs(tmp_path_factory):
    """Built with the flags of the build under test, so that ccache already has its objects. The
    clone is gone before anything runs."""
    folder = tmp_path_factory.mktemp("install")
    clone, build = folder / "clone", folder / "clone" / "build"
    run("git", "clone", "--quiet", "--depth=1", ROOT.as_uri(), clone)
    run("meson", "setup", build, clone, "--prefix=/usr", "-Dtests=false", "-Ddebug=false")
    package = run(clone / "systemd" / "make-deb", folder, FILTERD_BUILD=str(build)).strip()
    run("dpkg-deb", "--raw-extract", package, folder / "deb")

    prefix = folder / "local"
    run("meson", "configure", build, f"--prefix={prefix}", "--sysconfdir=etc")
    (prefix / "etc" / "filterd").mkdir(parents=True)
    (prefix / "etc" / "filterd" / "filterd.yaml").write_text("# my own\n")
    run("meson", "install", "-C", build, "--quiet")
    shutil.rmtree(clone)
    return {"deb": folder / "deb" / "usr", "source": prefix}


@pytest.fixture(params=["deb", "source"])
def prefix(installs, request):
    return installs[request.param]


@pytest.fixture
def address(prefix, tmp_path):
    """Of the installed daemon, with the example settings and models."""
    models = shutil.copytree(prefix / "share" / "filterd" / "examples", tmp_path / "models")
    (models / "temp.yaml").write_text(WALK)
    log = tmp_path / "log"
    daemon = subprocess.Popen(
        [prefix / "bin" / "filterd", "--config", prefix / "share/doc/filterd/filterd.yaml",
         "--models", models, "--data", tmp_path / "data", "--listen", "127.0.0.1:0"],
        stderr=log.open("w"), cwd="/")
    try:
        wait_for(lambda: " is ready" in log.read_text() or daemon.poll() is not None)
        assert daemon.poll() is None, log.read_text()
        yield re.search(r"listening on (\S+)", log.read_text())[1]
    finally:
        daemon.terminate()
    assert daemon.wait(PATIENCE) == 0


def test_it_does_the_main_job(prefix, address, tmp_path):
    filterctl, model = prefix / "bin" / "filterctl", tmp_path / "models" / "market.yaml"
    run(filterctl, "train", model, "--dt", 0.2, "--steps", 20, "--force")
    run(filterctl, "reload", "-c", address)
    ticks = run(filterctl, "simulate", model, "--ticks", 200, "--dt", 0.2, "--seed", 1)
    run(filterctl, "feed", "market.a", "-", "-c", address, stdin=ticks)
    live = run(filterctl, "tail", "--from", 0, "-n", 200, "-c", address)
    assert live == run(filterctl, "run", model, "-", "--stream", "a", stdin=ticks)
    assert {"reference", "filterformer"} <= json.loads(live.splitlines()[-1]).keys()


def check_programs(page, flags, library, address, tmp_path):
    sending, embedding = re.findall(r"```c\n(.*?)```", page.read_text(), re.S)
    for source, argument, output in ((sending, address, "temp.hall 14.3333\n"),
                                     (embedding, tmp_path / "models/temp.yaml", "14.3333\n")):
        run("cc", "-std=c11", "-Wall", "-Werror", "-xc", "-", "-o", tmp_path / "program", *flags,
            stdin=source)
        assert run(tmp_path / "program", argument, LD_LIBRARY_PATH=str(library)) == output


def test_the_manuals_c_programs_link_and_run(prefix, address, tmp_path):
    library = next(prefix.rglob("libfilterd.so")).parent
    flags = shlex.split(run("pkg-config", f"--define-variable=prefix={prefix}", "--cflags",
                            "--libs", "filterd", PKG_CONFIG_LIBDIR=str(library / "pkgconfig")))
    check_programs(ROOT / "docs/clients.md", flags, library, address, tmp_path)
    run("c++", "-fsyntax-only", "-xc++", "-", *flags, stdin="#include <filterd.h>\n")


def test_programs_compiled_with_the_released_headers_run(prefix, address, tmp_path):
    """They have that release's sizes and offsets built in."""
    library = next(prefix.rglob("libfilterd.so.0")).parent
    flags = [f"-I{RELEASED}", f"-L{library}", "-lfilterd"]
    check_programs(RELEASED / "programs.md", flags, library, address, tmp_path)


def test_pip_makes_a_package_with_the_library_from_the_git_url(installs, tmp_path):
    """The build folder lies where that of `installs` did, so ccache has its objects."""
    python = tmp_path / "venv" / "bin" / "python"
    run(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", python.parents[1])
    run(python, "-m", "pip", "wheel", "--no-index", "--no-deps", "--no-build-isolation",
        "--config-settings=builddir=build", "-w", tmp_path, f"git+{ROOT.as_uri()}")
    run(python, "-m", "pip", "install", "--no-index", *tmp_path.glob("filterd-*-linux_*.whl"))
    package, = tmp_path.glob("venv/lib/*/site-packages/filterd")
    assert {file.name for file in (ROOT / "clients/python/filterd").glob("*.*")} | {
        "libfilterd.so"} == {file.name for file in package.glob("*.*")}
    script = (f"import filterd; stream = filterd.Model({WALK!r}).stream()\n"
              "print(stream.step(0, [21.5]).reference.mean.round(4), filterd.library.load()._name)")
    assert run(python, "-c", script, FILTERD_LIBRARY="") == f"[14.3333] {package}/libfilterd.so\n"


def declared_functions(include):
    text = run("cc", "-E", "-P", "-xc", "-", f"-I{include}", stdin="#include <filterd.h>\n")
    inline = re.findall(r"static inline [^(]*\b(\w+)\(", text)
    return set(re.findall(r"\b(filterd_\w+)\(", text)) - set(inline)


def test_the_library_exports_what_its_headers_declare_and_once_declared(installs):
    symbols = run("nm", "-D", "--defined-only", next(installs["deb"].rglob("libfilterd.so")))
    exported = set(re.findall(r" [B-TV-Z] (\w+)@@FILTERD_1$", symbols, re.M))
    assert len(exported) == len(symbols.splitlines()) - 1  # the version has a line too
    assert exported == declared_functions(installs["deb"] / "include" / "filterd")
    assert exported >= declared_functions(RELEASED)


def test_the_units_verify_and_are_hardened(installs):
    units = installs["source"] / "lib" / "systemd" / "system"
    verify = subprocess.run(["systemd-analyze", "verify", *units.iterdir()], capture_output=True,
                            env={**os.environ, "MANPATH": str(installs["source"] / "share/man")})
    assert verify.returncode == 0 and b"filterd" not in verify.stderr, verify.stderr
    run("systemd-analyze", "security", "--offline=true", "--threshold=20",
        units / "filterd.service")


def test_settings_are_kept_and_the_package_declares_its_own(installs):
    assert (installs["source"] / "etc/filterd/filterd.yaml").read_text() == "# my own\n"
    tree = installs["deb"].parent
    assert "models: /etc/filterd/models" in (tree / "etc/filterd/filterd.yaml").read_text()
    assert (tree / "etc/filterd/models").is_dir()
    assert (tree / "DEBIAN/conffiles").read_text() == "/etc/filterd/filterd.yaml\n"
    assert re.search(r"^Depends: .*libuv1", (tree / "DEBIAN/control").read_text(), re.M)


def test_every_setting_in_the_example_exists(installs):
    usage = run(installs["deb"] / "bin" / "filterd", "--help")
    example = (installs["deb"].parent / "etc/filterd/filterd.yaml").read_text()
    keys = re.findall(r"^#?(\w+): ", example, re.M)
    assert keys and all(f"--{key.replace('_', '-')} " in usage for key in keys)


def test_man_pages_and_completion(prefix):
    for page, text in (("filterd", "--max-queue"), ("filterctl", "FILTERD_CONNECT"),
                       ("filterctl-feed", "--speed"), ("filterctl-train", "--seed")):
        assert text in run("man", page, MANPATH=str(prefix / "share" / "man"), LC_ALL="C")

    def complete(*words):
        script = (f"source {prefix}/share/bash-completion/completions/{words[0]}; "
                  f"COMP_WORDS=({' '.join(words)}); COMP_CWORD={len(words) - 1}; "
                  f"_filterd_complete {prefix}/bin/{words[0]} {words[-1]}; echo ${{COMPREPLY[*]}}")
        return run("bash", "-c", script).split()
    assert complete("filterctl", "fe") == ["feed"]
    assert complete("filterctl", "tail", "--co") == ["--count", "--connect"]
    assert complete("filterd", "--mod") == ["--models"]
