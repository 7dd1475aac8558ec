"""The envs that run under both agents, and the files that they need.

A case has the `env` of a task, and may have the env of its `job` or of a `parent` task. `shows` is
a text that the worker must see, or the error's type, so that a case cannot pass because both agents
did nothing. `since` is the oldest Ray version on which the case runs.
"""

import sys
import tarfile
import zipfile

from support.common import make_tar, make_wheel, make_zip

WORKING_DIR = "${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}"
FAILS = "RuntimeEnvSetupError"
PROJECT = {"shadowed.py": "VERSION = 'project'", "bin/run.sh": "echo", "r.txt": "tool==1.0\n"}
HOOKS = "import os\ndef mark():\n    os.environ['HOOKED'] = 'by the hook'\n"


def write_files(folder):
    for version in ("1.0", "2.0"):
        make_wheel(folder / "wheels", "tool", version, requires=["dep"])
    make_wheel(folder / "wheels", "dep", "3.0")
    make_wheel(folder / "wheels", "pluggy", "99.0")
    wrapped = {f"app/{name}": text for name, text in PROJECT.items()}
    make_zip(folder / "flat.zip", PROJECT)
    make_zip(folder / "wrapped.zip", {**wrapped, "__MACOSX/app/._x": ""})
    make_zip(folder / "two.zip", {"a/données 1.txt": "é", "b/file": ""})
    for ending in ("tar.gz", "tgz", "tar.xz"):
        make_tar(folder / f"wrapped.{ending}", wrapped)
    for name in ("first", "second"):
        make_zip(folder / f"{name}.zip", {"shadowed.py": f"VERSION = '{name}'", name: ""})
    (folder / "broken.zip").write_text("not a zip")
    with zipfile.ZipFile(folder / "odd.zip", "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("empty.py", "")
        archive.writestr("caf#.txt", "named in code page 437")
    odd = (folder / "odd.zip").read_bytes()
    (folder / "odd.zip").write_bytes(odd.replace(b"caf#", "café".encode("cp437")))
    with tarfile.open(folder / "pipe.tgz", "w:gz") as archive:
        for name, kind in {"pipe": tarfile.FIFOTYPE, "kept": tarfile.REGTYPE}.items():
            member = tarfile.TarInfo(name)
            member.type = kind
            archive.addfile(member)
    (folder / "count.sh").write_text('export COUNTED="$# arguments"')
    loose = {f"project/{name}": text for name, text in {**PROJECT, "hooks.py": HOOKS}.items()}
    loose |= {"package/__init__.py": "VERSION = 'folder'", "single.py": "VERSION = 'one file'"}
    for name, text in loose.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def case(shows, since=(2, 54), **env):
    outer = {name: env.pop(name) for name in ("job", "parent") if name in env}
    return {"shows": shows, "since": since, "env": env, **outer}


def all_cases(folder, web):
    file, newest = f"file://{folder}", (2, 61)
    project, wheel = f"{file}/flat.zip", "wheels/tool-2.0-py3-none-any.whl"
    first, second = f"{file}/first.zip", f"{file}/second.zip"
    return {
        "no env": case("variables"),
        "env_vars": case("it's `é`", env_vars={"A": 'it\'s `é` "x"\n', "EMPTY": ""}),
        "env_vars with references": case(
            "node/libs:$NOPE", env_vars={"A": "${NODE_LIBS}:$NOPE${NOPE}", "B": "$A"}
        ),
        "env_vars merged": case("child", parent={"env_vars": {"A": "1"}}, env_vars={"B": "child"}),
        "unknown field": case("variables", not_a_field={"a": 1}),
        "empty fields": case("variables", env_vars={}, pip=[]),
        "config": case("kept", env_vars={"A": "kept"}, config={"setup_timeout_seconds": -1}),
        "working_dir flat": case("run.sh", working_dir=project),
        "working_dir wrapped": case("run.sh", working_dir=f"{file}/wrapped.zip"),
        "working_dir of two folders": case("donn", working_dir=f"{file}/two.zip"),
        "working_dir odd zip": case("café", working_dir=f"{file}/odd.zip"),
        "working_dir with a pipe": case("kept", newest, working_dir=f"{file}/pipe.tgz"),
        "working_dir and PYTHONPATH": case(
            "/mine", working_dir=project, env_vars={"PYTHONPATH": "/mine"}
        ),
        "working_dir tar.gz": case("run.sh", newest, working_dir=f"{file}/wrapped.tar.gz"),
        "working_dir tar.xz": case("run.sh", newest, working_dir=f"{web.https}/wrapped.tar.xz"),
        "working_dir in place": case("hooks.py", newest, working_dir=f"local://{folder}/project"),
        "working_dir https": case("run.sh", working_dir=f"{web.https}/wrapped.zip"),
        "working_dir http": case("run.sh", newest, working_dir=f"{web.http}/flat.zip?v=1"),
        "working_dir s3": case("run.sh", working_dir="s3://bucket/wrapped.zip"),
        "working_dir uploaded": case("hooks.py", job={"working_dir": f"{folder}/project"}),
        "working_dir uploaded zip": case("app/r.txt", job={"working_dir": f"{folder}/wrapped.zip"}),
        "working_dir missing": case(FAILS, working_dir=f"{file}/missing.zip"),
        "working_dir broken": case(FAILS, working_dir=f"{file}/broken.zip"),
        "working_dir 404": case(FAILS, working_dir=f"{web.https}/missing.zip"),
        "working_dir not in s3": case(FAILS, working_dir="s3://bucket/missing.zip"),
        "py_modules in order": case('"first"', py_modules=[first, second]),
        "py_modules before working_dir": case('"second"', py_modules=[second], working_dir=project),
        "py_modules tgz": case('"project"', newest, py_modules=[f"{file}/wrapped.tgz"]),
        "py_modules in place": case('"one file"', newest, py_modules=[f"local://{folder}"]),
        "py_modules wheel": case('"3.0"', py_modules=[f"{web.https}/{wheel.replace('2.', '1.')}"]),
        "py_modules uploaded": case(
            '"one file"',
            job={"py_modules": [f"{folder}/{name}" for name in ("package", "single.py", wheel)]},
        ),
        "py_modules missing": case(FAILS, py_modules=[f"{file}/missing.zip"]),
        "pip": case('"99.0"', pip=["tool==1.0", "pluggy==99.0"]),
        "pip from working_dir": case('"1.0"', pip=[f"-r {WORKING_DIR}/r.txt"], working_dir=project),
        "pip missing": case(FAILS, pip=["no-such-package"]),
        "uv": case('"99.0"', uv=["tool", "pluggy==99.0", "ray"]),
        "uv with options": case(
            '"dep": null', uv={"packages": ["tool"], "uv_pip_install_options": ["--no-deps"]}
        ),
        "uv missing": case(FAILS, uv=["no-such-package"]),
        "conda name": case("2.0 me", conda="named", env_vars={"WHO": "me", "GREETED": "lost"}),
        "conda prefix": case("GREETED", conda=f"{folder}/conda/envs/named", working_dir=project),
        "conda dict": case(
            '"1.0 "', conda={"dependencies": ["greeter=1.0", "pip", {"pip": ["tool"]}]}
        ),
        "conda missing": case(FAILS, conda="unnamed"),
        "py_executable": case("1, true", py_executable=f"{sys.executable} -O '-B'"),
        "py_executable as shell text": case(
            "node/libs!", py_executable='env A="$NODE_LIBS"! $(command -v python)'
        ),
        "py_executable and conda": case("GREETED", conda="named", py_executable="python -O"),
        "setup hook": case(
            "by the hook",
            job={"working_dir": f"{folder}/project", "worker_process_setup_hook": "hooks.mark"},
        ),
        "_nsight default": case("cuda,cudnn", _nsight="default"),
        "_nsight options": case("nsight/mine_%p", _nsight={"t": "nvtx", "o": "'mine_%p'"}),
        "_nsight refused": case(FAILS, _nsight={"bad": "1"}),
        "_rocprof_sys default": case("worker_process_%p", _rocprof_sys="default"),
        "_rocprof_sys options": case(
            "PROFILED_WITH", _rocprof_sys={"args": {"label": "file"}, "env": {"A": "1"}}
        ),
        "plugin with URIs": case(
            '"ASSETS": "<working_dir', assets={"uris": ["a"]}, working_dir=project
        ),
        "plugin refuses": case(FAILS, assets={}),
        "plugin edits variables": case(
            "old and new",
            env_vars={"A": "old", "B": "dropped", "NODE_LIBS": "dropped"},
            scripted="v = context.env_vars; v['A'] += ' and new'; del v['B'], v['NODE_LIBS']",
        ),
        "plugin edits PYTHONPATH": case(
            "/front",
            working_dir=project,
            py_modules=[first],
            scripted="v = context.env_vars; v['PYTHONPATH'] = f\"/front:{v['PYTHONPATH']}:/back\"",
        ),
        "plugins' prefixes in order": case(
            "1 2 3",
            working_dir=project,
            conda="named",
            scripted="context.command_prefix += ['export WHO=\"$WHO 2\"', '&&', 'cd', 'bin', '&&']",
            late="context.command_prefix.append('export WHO=\"$WHO 3\" SAW=$CONDA_DEFAULT_ENV &&')",
            **{"Early-Bird": "context.command_prefix += ['export', 'WHO=1', '&&']"},
        ),
        "plugin sources a script": case(
            "0 arguments", scripted=f"context.command_prefix += ['. {folder}/count.sh &&']"
        ),
        "plugin refers to PYTHONPATH": case(
            '"A": "<working_dir',
            working_dir=project,
            scripted="context.env_vars['A'] = '$PYTHONPATH'",
        ),
        "plugin adds fields": case(
            "1 late",
            env_vars={"A": "0"},
            scripted="env['uv'] = ['tool==1.0']; env['env_vars']['A'] = '1';"
            "env['late'] = \"context.env_vars['A'] += ' late'\"",
        ),
        "plugin before uv": case(
            '"2.0"', uv=["tool"], scripted="context.py_executable += ' -m cProfile'"
        ),
        "plugin before py_executable": case(
            "0, true", py_executable="python -B", scripted="context.py_executable = 'python -O'"
        ),
        "plugin after py_executable": case(
            "1, true", py_executable="python -B", late="context.py_executable += ' -O'"
        ),
    }
