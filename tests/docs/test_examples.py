"""The specs in conf/examples."""

import shutil
import subprocess
import sys

import pytest
from docs.manual import KEY, ROOT, text_of

from proofmark.conf.spec_file import load_spec, save_spec

NAMES = sorted(path.name for path in (ROOT / "conf" / "examples").glob("*.yaml"))


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = shutil.copytree(ROOT / "conf" / "examples", tmp_path_factory.mktemp("specs") / "examples")
    (folder / "key.txt").write_text(KEY)
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_an_example_is_listed_is_valid_and_saves_whole(examples, name, tmp_path):
    save_spec(spec := load_spec(examples / name), tmp_path / "spec.yaml")
    assert load_spec(tmp_path / "spec.yaml") == spec
    assert f"`{name}`" in text_of(ROOT / "docs" / "use-cases.md")


def test_reading_a_spec_imports_nothing_heavy(examples):
    code = "import sys; from proofmark.conf.spec_file import load_spec; [*map(load_spec, sys.argv[1:])]; "
    code += "print({'torch', 'pandas', 'scipy', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code, *NAMES], cwd=examples, text=True) == "set()\n"
