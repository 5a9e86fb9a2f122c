"""A history on disk. Every property is about one operation, so it can be judged a few operations at a time."""

from collections import defaultdict

import msgspec

from benchmarks.crash.history import History

OPERATIONS_IN_A_PART = 10_000
MOST_HELD = 2000


class Spool:
    """Each process that adds to it has its own `writer` name."""

    def __init__(self, directory, writer):
        self._directory, self._writer = directory, writer
        self._held, self._count = defaultdict(History), 0

    def part_for(self, operation):
        """The piece of history to which one more fact about this operation can be added."""
        self._count += 1
        if self._count % MOST_HELD == 0:
            self.flush()
        return self._held[operation // OPERATIONS_IN_A_PART]

    def flush(self):
        while self._held:
            number, history = self._held.popitem()
            with open(self._directory / f"{number}.{self._writer}.part", "ab") as file:
                file.write(msgspec.json.encode(history) + b"\n")

    def parts(self):
        """Histories that each hold all that any writer has flushed about their operations."""
        decoder = msgspec.json.Decoder(History)
        for number in sorted({int(file.name.split(".")[0]) for file in self._directory.glob("*.part")}):
            whole = History()
            for file in self._directory.glob(f"{number}.*.part"):
                for piece in decoder.decode_lines(file.read_bytes()):
                    for name in History.__struct_fields__:
                        getattr(whole, name).extend(getattr(piece, name))
            yield whole
