"""Arguments: requests a second, KiB for each, cache entries, distinct keys, and KiB leaked a second."""

import random
import sys
import time


def main(rate: int, size: int, entries: int, keys: int, leak: int) -> None:
    cache: dict[int, list[object]] = {}
    leaked = []
    while True:
        for _ in range(random.randrange(2 * rate + 1)):
            entry: list[object] = [b"x" * (size * 1024)]
            entry.append(entry)  # A cycle, which only the garbage collector frees.
            cache[random.randrange(keys)] = entry
            if len(cache) > entries:
                del cache[next(iter(cache))]
        leaked.append(b"x" * (leak * 1024))
        time.sleep(1)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
