"""Makes a Markdown table of the turns that were timed."""

from dataclasses import dataclass
from statistics import geometric_mean, median

from catalog import PEERS, Load

# For each contestant of a load, the microseconds of CPU a request in each round.
Turns = dict[str, list[float]]


@dataclass
class Comparison:
    load: Load
    turns: Turns
    peer: str
    target: float | None

    @property
    def ratio(self) -> float:
        """The median of the rounds' ratios, since the machine drifts between rounds."""
        pairs = zip(self.turns[self.peer], self.turns["module"], strict=True)
        return round(median(theirs / ours for theirs, ours in pairs), 2)

    def cells(self) -> list[str]:
        ours, theirs = (f"{median(self.turns[who]):,.0f}" for who in ("module", self.peer))
        cells = [PEERS[self.peer], theirs, f"{self.ratio:.2f}"]
        if self.peer in self.load.also:
            cells = ["", "The same", "", *cells]
        else:
            cells = [f"`{self.load.name}`", self.load.description, ours, *cells]
        if self.target is None:
            return [*cells, "", ""]
        return [*cells, f"{self.target:g}", "met" if self.ratio >= self.target else "**missed**"]


def against_best_peer(load: Load, turns: Turns) -> Comparison:
    comparisons = (Comparison(load, turns, peer, load.target) for peer in load.peers)
    return min(comparisons, key=lambda comparison: comparison.ratio)


def summary(best: list[Comparison]) -> str:
    ratios = [comparison.ratio for comparison in best]
    behind = ", ".join(f"`{each.load.name}`" for each in best if each.ratio < 1)
    return (
        f"The best peer takes {min(ratios):.2f} to {max(ratios):.2f} times the module's CPU, and "
        f"{geometric_mean(ratios):.2f} times in the geometric mean. "
        f"It is cheaper on {behind or 'no load'}."
    )


def render(measured: list[tuple[Load, Turns]]) -> str:
    rows = [
        ["Load", "What it is", "µs a request", "Peer", "Its µs", "Ratio", "Target", ""],
        ["---", "---", "--:", "---", "--:", "--:", "--:", "---"],
    ]
    best = []
    for load, turns in measured:
        best.append(against_best_peer(load, turns))
        rows.append(best[-1].cells())
        rows += [Comparison(load, turns, *further).cells() for further in load.also.items()]

    has_targets = any(load.target for load, _ in measured)
    table = "\n".join(f"| {' | '.join(row if has_targets else row[:-2])} |" for row in rows)
    return f"{table}\n\n{summary(best)}" if has_targets else table
