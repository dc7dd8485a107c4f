"""Runs clang-tidy on the sources of a build: tidy.py BUILD_FOLDER [JOBS].

Most of clang-tidy's time goes on the standard headers, so a folder's files are checked in batches that read them once.
Files whose private names collide go into different batches, and a batch that still does not compile is checked file by
file.
"""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CHECKED = (ROOT / "src", ROOT / "python" / "bindings", ROOT / "tests" / "cpp", ROOT / "examples" / "cpp")
LARGEST_BATCH = 12

# A line that starts in the first column and declares something. The group that matches is its name.
DECLARATION = re.compile(
    r"^(?:using (?:\w+::)+(\w+);|(?:using|struct|class|enum class|concept|namespace|#define) (\w+)(?!\w|::)"
    r"|[\w\[][^(=\n]*[ &*](\w+)(?:\(| =|\{)).*",
    re.MULTILINE,
)


@dataclass
class Batch:
    flags: list[str]
    files: list[Path] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)

    def takes(self, file: Path, flags: list[str], names: dict[str, str]) -> bool:
        if len(self.files) == LARGEST_BATCH or flags != self.flags or file.parent != self.files[0].parent:
            return False
        return all(self.names.get(name, meaning) == meaning for name, meaning in names.items())


def declared_names(file: Path) -> dict[str, str]:
    """Each name's meaning: the line of an alias, which may be repeated, or else the file."""
    return {
        match[match.lastindex or 0]: match[0] if match[0].startswith(("using", "namespace")) else str(file)
        for match in DECLARATION.finditer(file.read_text())
    }


def parsing_flags(command: str) -> list[str]:
    words = shlex.split(command)
    pairs = zip(["", *words], words, strict=False)
    return [word for before, word in pairs if word.startswith(("-I", "-D", "-std", "-isystem")) or before == "-isystem"]


def make_batches(build: Path) -> list[Batch]:
    commands = {
        Path(entry["file"]): entry["command"] for entry in json.loads((build / "compile_commands.json").read_text())
    }
    batches: list[Batch] = []
    for file, command in sorted(commands.items()):
        if not any(file.resolve().is_relative_to(folder) for folder in CHECKED):
            continue
        flags, names = parsing_flags(command), declared_names(file)
        batch = next((batch for batch in batches if batch.takes(file, flags, names)), None)
        if batch is None:
            batches.append(batch := Batch(flags))
        batch.files.append(file)
        batch.names.update(names)
    return sorted(batches, key=lambda batch: -len(batch.files))


def complaints(build: Path, files: list[Path], flags: list[str]) -> str:
    with tempfile.NamedTemporaryFile("w", suffix=".cpp", dir=build) as unit:
        unit.writelines(f'#include "{file}"\n' for file in files)
        unit.flush()
        command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", unit.name, "--", *flags]
        done = subprocess.run(command, cwd=build, capture_output=True, text=True)
    if len(files) > 1 and "[clang-diagnostic-error]" in done.stdout:
        return "".join(complaints(build, [file], flags) for file in files)
    return done.stdout + done.stderr if done.returncode != 0 else ""


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    batches = make_batches(build)
    with ThreadPoolExecutor(int(sys.argv[2]) if len(sys.argv) > 2 else None) as pool:
        found = "".join(pool.map(lambda batch: complaints(build, batch.files, batch.flags), batches))
    print(f"{found}clang-tidy checked {sum(len(batch.files) for batch in batches)} files")
    sys.exit(1 if found or not batches else 0)


if __name__ == "__main__":
    main()
