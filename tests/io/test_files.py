import os
import stat

import pytest

from svmcache.io._files import whole_file


def write(path, content):
    with whole_file(path) as file:
        file.write(content)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, failure):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    with pytest.raises(type(failure)), whole_file(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
        raise failure
    assert path.read_bytes() == b"old"
    assert os.listdir(tmp_path) == ["model"]


def test_links_and_permissions_are_kept(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_bytes(b"old")
    target.chmod(0o600)
    link.symlink_to(target)
    write(link, b"new")
    assert link.is_symlink() and target.read_bytes() == b"new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_a_new_file_has_ordinary_permissions_and_any_legal_name(tmp_path):
    (tmp_path / "plain").touch()
    write(tmp_path / ("x" * 255), b"")
    assert (tmp_path / ("x" * 255)).stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write(tmp_path / "pipe", b"through")
    assert os.read(reader, 100) == b"through" and (tmp_path / "pipe").is_fifo()
    os.close(reader)


@pytest.mark.parametrize(("name", "error"), [("a/b", FileNotFoundError), ("", IsADirectoryError)])
def test_an_error_names_the_path_that_was_asked_for(tmp_path, name, error):
    with pytest.raises(error) as caught:
        write(tmp_path / name, b"")
    assert caught.value.filename == str(tmp_path / name)
