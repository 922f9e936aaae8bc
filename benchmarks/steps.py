"""Runs the project's commands in dependency order, and skips those whose output is up to date."""

import json
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from schemas.support.errors import UserError

_STAMP_FILE = "_finished.json"


@dataclass(frozen=True)
class Step:
    """The command `python -m module arguments...`, which writes `output_dir`. A Step argument passes its directory."""

    output_dir: Path
    module: str
    arguments: tuple[object, ...]

    def __str__(self) -> str:
        return str(self.output_dir)

    @property
    def inputs(self) -> list["Step"]:
        return [argument for argument in self.arguments if isinstance(argument, Step)]

    def list_dependencies(self) -> list["Step"]:
        """Returns the transitive dependencies in execution order, followed by this step."""
        return [*(step for dependency in self.inputs for step in dependency.list_dependencies()), self]

    def run(self) -> int:
        """Runs the step unless it already finished with the same arguments and inputs. Returns its finish time."""
        inputs = [dependency.run() for dependency in self.inputs]
        command = ["-m", self.module, *map(str, self.arguments)]
        stamp_path, expected_run = self.output_dir / _STAMP_FILE, {"command": command, "inputs": inputs}
        if stamp_path.exists():
            stamp = json.loads(stamp_path.read_text())
            if stamp["run"] == expected_run:
                return stamp["finished"]
            stamp_path.unlink()

        print(f"\n$ python {shlex.join(command)}", flush=True)
        if status := subprocess.call([sys.executable, *command]):
            raise UserError(f"{self.module} exited with status {status} on {self}; rerun this command to resume")
        finish_time = time.time_ns()
        stamp = {"format_version": 1, "run": expected_run, "finished": finish_time}
        temporary_path = stamp_path.with_suffix(".partial")
        temporary_path.write_text(json.dumps(stamp, indent=2))
        temporary_path.replace(stamp_path)
        return finish_time
