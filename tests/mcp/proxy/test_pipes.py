import os
import threading

import pytest

from unhang.mcp import wire
from unhang.mcp.pipes import Outlet, chunks


def test_a_pipe_that_nobody_reads_takes_only_so_much_and_never_blocks():
    reading, writing = os.pipe()
    outlet = Outlet(writing, limit=1_000_000, owned=True)
    assert 800 < sum(outlet.put(b"x" * 1000) for _ in range(5000)) < 2100
    assert not outlet.has_room()
    outlet.close()
    os.close(reading)


def test_when_the_reader_has_gone_we_learn_what_was_never_written():
    reading, writing = os.pipe()
    os.close(reading)
    broken, request = threading.Event(), wire.request(1, "ping")
    outlet = Outlet(writing, broken.set, owned=True)
    outlet.put(request.raw, request)
    assert broken.wait(30)
    assert outlet.close() == [request]


@pytest.mark.parametrize("blocking", [True, False])
def test_long_and_short_lines_arrive_in_order(blocking):
    reading, writing = os.pipe()
    os.set_blocking(reading, blocking)
    os.set_blocking(writing, blocking)
    outlet, lines = Outlet(writing, owned=True), [bytes([n]) * (200_000 if n % 3 == 1 else 10) for n in range(12)]

    def write():
        for line in lines:
            outlet.put(line)
        outlet.flush(30)
        outlet.close()

    threading.Thread(target=write).start()
    assert b"".join(chunks(reading)) == b"".join(lines)
    os.close(reading)
