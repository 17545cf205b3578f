"""What `refluid check` found, and how it is printed."""

from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from refluid.cli.summary import printable


class Problem(Enum):
    """What is wrong with a name. The value completes the sentence."""

    MISSING = "is missing"
    NEVER_EXISTED = "is missing, as it is from Fluid 1.8.5"
    NOT_FLUID = "is not in Paddle 1.8.5"
    NOT_INSTALLED = "is not installed"
    NEEDS_LEGACY = "needs --legacy"


FAILS_ON_FLUID = Problem.NEVER_EXISTED, Problem.NOT_FLUID


@dataclass(frozen=True)
class Finding:
    """One name's problem in one file."""

    file: Path
    line: int
    name: str
    problem: Problem
    stops_import: bool

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.name} {self.problem.value}"


@dataclass
class Report:
    """The findings, and the files that could not be read."""

    files: int = 0
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unreadable: set[Path] = field(default_factory=set)

    def add_unreadable(self, file: Path, cause: str, line: int | None = None) -> None:
        """Record that all or part of a file was not checked."""
        self.unreadable.add(file)
        self.notes.append(f"{file}:{f'{line}:' if line else ''} {cause}")

    @property
    def failed(self) -> bool:
        """Whether anything may keep code that ran on Fluid from running with `--legacy`."""
        stops = any(f.stops_import and f.problem is Problem.NOT_INSTALLED for f in self.findings)
        return bool(stops or self._names(Problem.MISSING) or self.unreadable)

    def __str__(self) -> str:
        counted = [f for f in self.findings if f.problem not in FAILS_ON_FLUID]
        first_in_file = {f.file: f for f in self.findings[::-1] if f.problem in FAILS_ON_FLUID}
        sections = {
            "These files fail on Fluid too, which is not counted:": [*first_in_file.values()][::-1],
            "These stop their file's import:": [f for f in counted if f.stops_import],
            "These are only mentioned, and fail if the run reaches them:": [
                f for f in counted if not f.stops_import
            ],
        }
        lines = list(self.notes)
        for heading, findings in sections.items():
            lines += [heading, *map(str, findings)] if findings else []
        return "\n".join(map(printable, lines + self._summary()))

    def _summary(self) -> list[str]:
        lines = [f"Checked {_count(self.files, 'file')}: {self._verdict()}."]
        if absent := self._names(Problem.NOT_INSTALLED):
            lines.append(f"Not installed: {', '.join(sorted(absent))}.")
        if self.unreadable:
            lines.append(f"Python 3 cannot read {_count(len(self.unreadable), 'file')}.")
        if self._names(Problem.NEEDS_LEGACY):
            lines.append("Run it with `refluid run --legacy`, which puts the removed names back.")
        return lines

    def _verdict(self) -> str:
        if missing := self._names(Problem.MISSING):
            return f"refluid lacks {_count(len(missing), 'name')}"
        if self.unreadable:
            return "the check is incomplete"
        if self._names(Problem.NOT_INSTALLED):
            return "refluid has the names of Fluid's that are used"
        if any(map(self._names, FAILS_ON_FLUID)):
            return "nothing is missing that Fluid 1.8.5 had"
        return "nothing is missing"

    def _names(self, problem: Problem) -> set[str]:
        return {finding.name for finding in self.findings if finding.problem is problem}


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
