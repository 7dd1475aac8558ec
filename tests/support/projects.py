"""Python source packages that build with no download, and can record what the build saw."""

import json

from support.common import make_tar

# The built module's VALUE comes from src/NAME.py. If prepare.py exists, the build runs that script
# and takes its VALUE instead.
BACKEND = """
import os, runpy, tomllib, zipfile

def build(folder, editable):
    with open("pyproject.toml", "rb") as file:
        project = tomllib.load(file)["project"]
    name, info = project["name"], project["name"] + "-1.0.dist-info"
    code = open(f"src/{name}.py").read()
    if os.path.exists("prepare.py"):
        code = f"VALUE = {runpy.run_path('prepare.py')['VALUE']!r}"
    files = {f"{name}.pth": os.path.abspath("src")} if editable else {f"{name}.py": code}
    needs = "".join(f"Requires-Dist: {each}\\n" for each in project["dependencies"])
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 1.0\\n{needs}"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[f"{info}/RECORD"] = "".join(f"{each},,\\n" for each in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(f"{folder}/{name}-1.0-py3-none-any.whl", "w") as wheel:
        for member, text in files.items():
            wheel.writestr(member, text)
    return os.path.basename(wheel.filename)

def build_wheel(folder, *args, **kwargs):
    return build(folder, False)

def build_editable(folder, *args, **kwargs):
    return build(folder, True)
"""


def project_files(name, value="ok", needs=(), build_needs=(), more="", prepare="", at=""):
    """`more` is added to pyproject.toml, and `at` goes in front of each file's name."""
    settings = (
        f'[project]\nname = "{name}"\nversion = "1.0"\ndependencies = {json.dumps(list(needs))}\n'
        f"[build-system]\nrequires = {json.dumps(list(build_needs))}\n"
        f'build-backend = "backend"\nbackend-path = ["."]\n{more}'
    )
    files = {"pyproject.toml": settings, "backend.py": BACKEND}
    files[f"src/{name}.py"] = f"VALUE = {value!r}\n"
    files |= {"prepare.py": prepare} if prepare else {}
    return {at + member: text for member, text in files.items()}


def make_sdist(folder, name, **options):
    folder.mkdir(exist_ok=True)
    make_tar(
        path := folder / f"{name}-1.0.tar.gz", project_files(name, at=f"{name}-1.0/", **options)
    )
    return path


def value_of(name):
    return f"import {name}; print({name}.VALUE)"
