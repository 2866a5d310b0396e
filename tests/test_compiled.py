import os
import subprocess
import sys

SCRIPT = """
from anatomark.runtime.compiled import kernel

@kernel
def double(x):
    return 2 * x

@kernel
def triple(x):
    return double(x) + x

print(triple(7))
"""


def test_a_read_only_install_without_a_home_compiles_once_with_one_line(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "__pycache__").touch()  # a file in a folder's place stops even the superuser
    blocked = str(tmp_path / "__pycache__" / "home")
    environment = os.environ | {
        "HOME": blocked,
        "XDG_CACHE_HOME": blocked,
        "NUMBA_CACHE_DIR": "",
        "TMPDIR": str(tmp_path),
    }

    def messages():
        done = subprocess.run([sys.executable, tmp_path / "script.py"], env=environment, capture_output=True, text=True)
        assert done.stdout == "21\n", done.stderr
        return [line.split()[0] for line in done.stderr.splitlines()]

    assert messages() == ["Compiling"]
    assert messages() == []
    next(tmp_path.glob("anatomark-kernels-*")).chmod(0o777)
    assert messages() == ["Compiling"]  # a cache that others can write is not used
