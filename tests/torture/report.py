"""What a run did, and what it found."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Report:
    seed: int
    seconds: float = 0
    faults: Counter = field(default_factory=Counter)
    #: Steps of the workload that succeeded, and the errors of the others.
    steps: Counter = field(default_factory=Counter)
    errors: Counter = field(default_factory=Counter)
    #: Names of batches. One that is in neither set may or may not have been committed.
    acknowledged: set = field(default_factory=set)
    rolled_back: set = field(default_factory=set)
    findings: list = field(default_factory=list)

    def __str__(self):
        lines = [f"seed {self.seed}: {self.seconds:.0f} s, {len(self.acknowledged)} commits"]
        counts = {
            "faults": self.faults,
            "steps": self.steps,
            "expected errors": self.errors,
            "findings": Counter(self.findings),
        }
        for title, counter in counts.items():
            lines.append(f"{counter.total()} {title}")
            lines += [f"{count:8} {name}" for name, count in counter.most_common()]
        return "\n".join(lines)
