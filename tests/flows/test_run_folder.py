"""A run folder is whole or absent, and its hashes follow its inputs."""

import pytest

from proofmark import InputError
from proofmark.components.reporting.folder import staged
from proofmark.components.reporting.hashes import hash_files


def test_an_interrupted_run_leaves_no_folder_but_keeps_its_work(tmp_path):
    with pytest.raises(KeyboardInterrupt) as caught, staged(tmp_path / "run") as draft:
        (draft / "model.onnx").write_text("hours of training")
        raise KeyboardInterrupt
    assert not (tmp_path / "run").exists()
    assert (draft / "model.onnx").exists() and str(draft) in caught.value.__notes__[0]


def test_of_two_runs_into_one_folder_the_first_to_finish_stays(tmp_path):
    with pytest.raises(InputError, match="never overwritten"), staged(tmp_path / "run") as slow:
        (slow / "result.json").write_text("slow")
        with staged(tmp_path / "run") as quick:
            (quick / "result.json").write_text("quick")
    assert (tmp_path / "run" / "result.json").read_text() == "quick"


def test_moving_an_image_to_another_class_changes_the_folders_hash(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        for number in range(10):
            (tmp_path / name / f"{name}{number}").write_text(f"{name}{number}")
    (before,) = hash_files("data", list(tmp_path.glob("*/*")))
    (tmp_path / "a" / "a9").rename(tmp_path / "b" / "a9")
    (after,) = hash_files("data", list(tmp_path.glob("*/*")))
    assert before.files == after.files == 20 and before.sha256 != after.sha256
