"""Finds free ports on loopback."""

import random
import socket
from contextlib import ExitStack


def free_port(count: int = 1) -> int:
    """The first of `count` free ports in a row, below the range that the kernel hands to clients.

    This process keeps the same UDP ports. So no other caller gets the ports, even while their server restarts.
    """
    for _ in range(100):
        first = random.SystemRandom().randrange(20_000, 30_000)
        with ExitStack() as sockets:
            claims = [sockets.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(count)]
            try:
                for port, claim in enumerate(claims, first):
                    claim.bind(("127.0.0.1", port))
                    sockets.enter_context(socket.create_server(("127.0.0.1", port)))
            except OSError:
                continue
            for claim in claims:
                claim.detach()
        return first
    raise RuntimeError("no free port")
