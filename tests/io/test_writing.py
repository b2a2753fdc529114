"""A file is replaced whole or not at all, whatever its path leads to."""

import errno
import os
import resource
import subprocess
import sys

import pytest

from refflow.io.writing import check_file, check_folder, replacing, write_file, write_files


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_no_file_is_replaced_if_one_does_not_fit(tmp_path):
    write_files([(tmp_path / "a", "old"), (tmp_path / "b", "old")])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as caught:
            write_files([(tmp_path / "a", "new"), (tmp_path / "b", "new" * 100)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.filename == str(tmp_path / "b")
    assert contents(tmp_path) == {"a": "old", "b": "old"}


def test_an_interrupted_write_leaves_the_earlier_file(tmp_path):
    write_file(tmp_path / "a", "old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "a") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"a": "old"}


def test_a_link_and_the_permissions_stay(tmp_path):
    real, link = tmp_path / "deep" / ("n" * 255), tmp_path / "link"
    link.symlink_to(real)
    write_file(link, "old")
    (tmp_path / "plain").touch()
    assert real.stat().st_mode == (tmp_path / "plain").stat().st_mode
    real.chmod(0o600)
    write_file(link, "né")
    assert link.is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == ("né".encode(), 0o600)


def test_a_pipe_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    check_file(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_file(pipe, "through")
        assert (reader.read(), pipe.is_fifo()) == ("through", True)


def test_standard_output_keeps_what_it_was_given_before(tmp_path):
    log = tmp_path / "log"
    log.write_text("1\n")
    code = "from refflow.io.writing import *; print(2); write_file('/dev/stdout', '3'); print(4)"
    with log.open("a") as output:
        subprocess.run([sys.executable, "-c", code], stdout=output, check=True)
    assert log.read_text() == "1\n2\n34\n"


@pytest.mark.parametrize(
    ("check", "name", "code"),
    [
        (check_file, "file/below", errno.ENOTDIR),
        (check_file, ".", errno.EISDIR),
        (check_file, "loop", errno.ELOOP),
        (check_file, "n" * 300, errno.ENAMETOOLONG),
        (check_folder, "file", errno.ENOTDIR),
        (check_folder, "file/below", errno.ENOTDIR),
    ],
)
def test_a_destination_is_refused_beforehand(tmp_path, check, name, code):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    check(tmp_path / "new" / "deep")
    with pytest.raises(OSError) as caught:
        check(tmp_path / name)
    assert (caught.value.errno, caught.value.filename) == (code, str(tmp_path / name))
    assert sorted(os.listdir(tmp_path)) == ["file", "loop"]
