import pytest

from dopplus.core.files import atomic


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "scores.csv"
    path.write_text("old")
    with pytest.raises(OSError, match="disk"), atomic(path) as partial:
        partial.write_text("half")
        raise OSError("disk full")
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]
