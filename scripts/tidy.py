"""Runs clang-tidy on every source file of a finished build, skipping those that passed with the same inputs.

Usage: tidy.py BUILD_FOLDER CACHE_FOLDER
"""

import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-19"
ROOT = Path(__file__).resolve().parent.parent


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@functools.cache
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def inputs_by_source(build: Path) -> dict[Path, list[Path]]:
    """Each source file with all that it includes, as Ninja recorded it."""
    resolve = functools.cache(lambda name: (build / name).resolve())
    records = output_of("ninja", "-C", build, "-t", "deps").split("\n\n")
    lists = [[resolve(line.strip()) for line in record.splitlines()[1:]] for record in records]
    return {files[0]: files for files in lists if files}


def main(build: Path, cache: Path) -> int:
    cache.mkdir(parents=True, exist_ok=True)
    inputs = inputs_by_source(build)
    configs = [ROOT / name for name in output_of("git", "-C", ROOT, "ls-files", "*.clang-tidy").split()]
    version = output_of(TIDY, "--version")

    def passes(entry: dict[str, str]) -> bool:
        source = Path(entry["file"]).resolve()
        key = hashlib.sha256((version + entry["command"].replace(str(ROOT), "")).encode())
        for path in configs + inputs[source]:
            key.update(digest(path))
        stamp = cache / key.hexdigest()
        if stamp.exists():
            return True
        command = [TIDY, "--quiet", "-p", str(build), "--extra-arg=-Wno-unknown-warning-option", str(source)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode == 0:
            stamp.touch()
        else:
            print(done.stdout or done.stderr, flush=True)
        return done.returncode == 0

    entries = json.loads((build / "compile_commands.json").read_text())
    written = [entry for entry in entries if not Path(entry["file"]).resolve().is_relative_to(build)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = list(pool.map(passes, written)).count(False)
    print(f"clang-tidy: {failures} of {len(written)} files have findings")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), Path(sys.argv[2])))
