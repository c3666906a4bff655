"""What the store grows by when one node of 250 pods loses many of them within a minute."""

import asyncio
import tempfile
from pathlib import Path

from collector import wording
from collector.incidents.redaction import Redactor
from collector.observations import Sampled
from collector.replay import replay
from collector.store.schema import open_for_writing
from collector.store.writer import Writer
from tests.support.scenes import storm


async def stored_bytes(lost: int) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        async with open_for_writing(f"{scratch}/storm.db") as database:
            await replay(storm(lost=lost), Writer(database), cluster="storm", redactor=Redactor())
        return await asyncio.to_thread(lambda: Path(scratch, "storm.db").stat().st_size)


def main() -> None:
    evidence = sum(len(each.reply) for each in storm() if isinstance(each, Sampled))
    one, hundred = (asyncio.run(stored_bytes(lost)) for lost in (1, 100))
    print(f"The kubelet's replies: {wording.size(evidence)}")
    print(
        f"The store with 1 victim: {wording.size(one)}; with 100: {wording.size(hundred)}, "
        f"{hundred / evidence:.2f} times the replies"
    )
    print(f"Each further victim: {wording.size((hundred - one) // 99)}")
