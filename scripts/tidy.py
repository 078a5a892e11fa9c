"""Runs clang-tidy on every source file of a finished build, which holds the plugin of tidy_scope.cpp.

Most of its time goes to parsing library headers, so files that share flags and settings are read as one unit: their
private names must differ. A unit that passed with the same inputs is skipped.

Usage: tidy.py BUILD_FOLDER CACHE_FOLDER
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-19"
ROOT = Path(__file__).resolve().parent.parent


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@functools.cache
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def sources_in(compiled: Path) -> list[Path]:
    """The file itself, or those of a batch that CMake wrote."""
    is_batch = compiled.parent.name == "Unity"
    return [Path(name) for name in re.findall(r'#include "(.*)"', compiled.read_text())] if is_batch else [compiled]


def inputs_by_source(build: Path) -> dict[Path, list[Path]]:
    """Each source file with all that its batch includes, as Ninja recorded it."""
    resolve = functools.cache(lambda name: (build / name).resolve())
    records = output_of("ninja", "-C", build, "-t", "deps").split("\n\n")
    lists = [[resolve(line.strip()) for line in record.splitlines()[1:]] for record in records]
    return {source: files for files in lists if files and files[0].exists() for source in sources_in(files[0])}


def units(build: Path) -> dict[tuple[Path, tuple[str, ...], str], list[Path]]:
    """Source files by their nearest .clang-tidy and their compiler flags. Each `main` stands alone."""
    found = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags = tuple(word for word in words[1 : words.index("-o")] if not word.startswith("-O"))
        for source in sources_in(Path(entry["file"]).resolve()):
            if not source.is_relative_to(build):  # or it is generated
                config = next(path for folder in source.parents if (path := folder / ".clang-tidy").exists())
                found[config, flags, str(source) if "\nint main(" in source.read_text() else ""].append(source)
    return found


def main(build: Path, cache: Path) -> int:
    cache.mkdir(parents=True, exist_ok=True)
    inputs = inputs_by_source(build)
    version = output_of(TIDY, "--version")

    def passes(config: Path, flags: tuple[str, ...], sources: list[Path]) -> bool:
        key = hashlib.sha256((version + " ".join(flags).replace(str(ROOT), "")).encode())
        for path in [ROOT / ".clang-tidy", config, *(path for source in sources for path in inputs[source])]:
            key.update(digest(path))
        stamp = cache / key.hexdigest()
        if stamp.exists():
            return True
        unit = build / f"tidy-{stamp.name[:8]}{sources[0].suffix}"
        unit.write_text("".join(f'#include "{source}"  // NOLINT\n' for source in sources))
        command = [TIDY, "--quiet", "--load=./tidy_scope.so", f"--config-file={config}", str(unit), "--", *flags]
        done = subprocess.run(command, capture_output=True, text=True, cwd=build)
        unit.unlink()
        if done.returncode == 0:
            stamp.touch()
        else:
            print(done.stdout or done.stderr, flush=True)
        return done.returncode == 0

    largest_first = sorted(units(build).items(), key=lambda unit: -len(unit[1]))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = [pool.submit(passes, config, flags, sources) for (config, flags, _), sources in largest_first]
    failures = sum(not result.result() for result in results)
    print(f"clang-tidy: {failures} of {len(results)} units have findings")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), Path(sys.argv[2])))
