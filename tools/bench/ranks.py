"""How the training step scales over two ranks, beside PyTorch's DDP."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.commands import Measured, measure, peer_argv
from bench.harness import alternate, table
from bench.hosts import hosts
from bench.training import SCRATCH, SPEED, command, shards


def ranks(work: Path) -> None:
    """Needs root, since its two hosts are network namespaces."""
    alone = command(work, SCRATCH, threads=1)
    job = (SCRATCH.shape(), shards(work), SCRATCH.rows, SCRATCH.steps)

    def theirs(interface: str, *launchers: list[str]) -> Measured:
        meeting = work / "meeting"
        meeting.unlink(missing_ok=True)
        commands = [
            launcher + peer_argv("ddp.speed", rank, len(launchers), meeting, interface, *job)
            for rank, launcher in enumerate(launchers)
        ]
        with ThreadPoolExecutor(len(commands)) as pool:
            done = list(pool.map(measure, commands))
        return replace(done[0], report={SPEED: sum(rank.report[SPEED] for rank in done)})

    with hosts(2, work) as network:
        network.limit("1gbit")
        results = alternate(
            {
                "one": partial(measure, alone),
                "their one": partial(theirs, "lo", []),
                "local": partial(measure, command(work, SCRATCH, threads=1, ranks=2)),
                "their local": partial(theirs, "lo", [], []),
                "link": partial(measure, network.mpirun() + alone),
                "their link": partial(theirs, "eth0", network.inside(1), network.inside(2)),
            }
        )

    def row(name: str, whose: str) -> list[str]:
        one, *twos = (results[whose + kind][SPEED] for kind in ("one", "local", "link"))
        return [name, f"{one:,.0f}", *(f"{two:,.0f} ({two / one / 2:.0%})" for two in twos)]

    table(
        "Single-thread ranks, in tokens per second, with their efficiency",
        ["", "One rank", "Two on one machine", "Two on 1 Gbit/s"],
        [row("Ours", ""), row("Tuned PyTorch, DDP", "their ")],
    )
    size, share = (results["link"][key] for key in ("gradient_bytes", "communication_fraction"))
    print(f"\nA step sums {size / 1e6:.1f} MB. On the link, waiting takes {share:.1%} of it.")
