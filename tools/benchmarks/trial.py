"""What a contender's process is told, and what it reports."""

import json
import sys
import time
from dataclasses import asdict, dataclass, field
from typing import Self

from .cases import Case


@dataclass
class Trial:
    case: Case
    precision: str
    device: str
    # The model's folder, the input file, and a folder that does not exist yet.
    model: str
    path: str
    out: str
    # For zoo the interface, and for the peer what it is tuned with.
    variant: list[str]
    # The time and the real tokens so far: when the work begins, and after each step.
    marks: list[tuple[float, int]] = field(default_factory=list)

    def argument(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_argument(cls) -> Self:
        values = json.loads(sys.argv[1])
        return cls(**values | {"case": Case(**values["case"])})

    def mark(self, tokens: int) -> None:
        self.marks.append((time.time(), tokens))

    def report(self) -> None:
        """The last line of the output."""
        memory = sys.modules["torch"].cuda.max_memory_allocated() if self.device == "cuda" else None
        print("\n" + json.dumps({"marks": self.marks, "memory": memory}))
