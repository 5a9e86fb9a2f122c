"""A server process that hands its pipes to the test, which then plays the server. It exits when its stdin closes."""

import os
import select
import socket
import sys

with socket.socket(socket.AF_UNIX) as test:
    test.connect(sys.argv[1])
    socket.send_fds(test, [str(os.getpid()).encode()], [0, 1, 2])
hangup = select.poll()
hangup.register(0, select.POLLHUP)
hangup.poll()
