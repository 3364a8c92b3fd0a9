"""Finding a port to listen on."""

import random
import socket

# Below the range that outgoing connections draw from, so that none takes it before we listen.
CANDIDATES = range(15000, 32000)


def free_port() -> int:
    while True:
        port = random.SystemRandom().choice(CANDIDATES)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port
