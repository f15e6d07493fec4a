"""Time reshuffle against its peers, print the tables and plot error against time."""

import argparse
import statistics
from pathlib import Path

import workloads
from cases import BINARY, CASES, GROUPS
from contenders import OURS
from trials import TARGET_EXCESS
from tuning import MAX_SECONDS, get_settings, install_peers, run_trials

CANDIDATE_TIME_RATIO = 1.6  # peers within this factor of the fastest in tuning are timed again
ROUND_COUNT = 2


def has_reached_target(trial):
    return trial["excess"] <= TARGET_EXCESS


def get_min_seconds(trials):
    """Return the minimum, since other load on the machine can only add time."""
    return min(trial["seconds"] for trial in trials)


class CaseTimings:
    """Interleaved timings of the default fit and of the fastest peers at their tuned settings."""

    def __init__(self, name, retune):
        self.name, self.settings = name, get_settings(name, retune)
        self.tuned = {peer: tuned for peer, tuned in self.settings["peers"].items() if tuned}
        min_seconds = min((seconds for _, seconds in self.tuned.values()), default=MAX_SECONDS)
        trials = {
            peer: []
            for peer, (_, seconds) in self.tuned.items()
            if seconds <= CANDIDATE_TIME_RATIO * min_seconds
        }
        repeats = max(1, min(10, int(1.5 / min_seconds)))
        self.our_trials = []
        for _ in range(ROUND_COUNT if min_seconds < 5 else 1):
            for peer, peer_trials in trials.items():
                peer_trials += self.time_contender(peer, [self.tuned[peer][0]] * repeats)
            # The first fit loads the kernels.
            self.our_trials += self.time_contender(OURS, [None] * (1 + repeats))[1:]
        if not all(map(has_reached_target, self.our_trials)):
            raise SystemExit(f"reshuffle missed the target on {name}: {self.our_trials}")
        # A nondeterministic peer may narrowly miss the target now; its time still counts.
        self.peer = min(trials, key=lambda peer: get_min_seconds(trials[peer]), default=None)
        self.peer_seconds = get_min_seconds(trials[self.peer]) if self.peer else MAX_SECONDS
        self.ratio = self.peer_seconds / get_min_seconds(self.our_trials)

    def time_contender(self, contender, settings):
        request = {"case": self.name, "contender": contender, "optimum": self.settings["optimum"]}
        return run_trials(task="time", settings=settings, **request)

    def measure_curves(self):
        """Time fits truncated at each of reshuffle's epochs and at fifths of the peer's setting."""
        limits = range(1, self.our_trials[0]["epochs"] + 1)
        trials = self.time_contender(OURS, [None, *limits, *limits])[1:]
        trial_pairs = zip(trials[: len(limits)], trials[len(limits) :], strict=True)
        fifths = {
            max(1, round(self.tuned[self.peer][0] * numerator / 5)) for numerator in range(1, 6)
        }
        return {
            OURS: [{**pair[0], "seconds": get_min_seconds(pair)} for pair in trial_pairs],
            self.peer: self.time_contender(self.peer, sorted(fifths)),
        }

    def format_cells(self):
        rows, columns = self.settings["shape"]
        prefix = "" if self.peer else ">"
        return [
            self.name,
            f"{rows:,} x {columns:,}",
            self.peer or "none in time",
            f"{prefix}{self.peer_seconds:.3g}",
            f"{get_min_seconds(self.our_trials):.3g}",
            f"{prefix}{self.ratio:.1f}x",
            str(self.our_trials[0]["epochs"]),
        ]


def print_table(names, retune, curves=None):
    """Print one row per case. If given, fill in `curves` and add the time to the target."""
    headers = ["Case", "Shape", "Fastest peer", "Peer", OURS, "Ratio", "Epochs"]
    headers += ["First at 1e-6"] * (curves is not None)
    print(f"| {' | '.join(headers)} |\n|---|---|---|{'--:|' * (len(headers) - 3)}")
    ratios = []
    for name in names:
        timings = CaseTimings(name, retune)
        cells = timings.format_cells()
        if curves is not None:
            curves[name] = timings.measure_curves()
            cells.append(f"{next(filter(has_reached_target, curves[name][OURS]))['seconds']:.3g}")
        ratios.append(timings.ratio)
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.1f}x\n")


def plot_curves(curves, path):
    from matplotlib.figure import Figure

    row_count = -(-len(curves) // 3)
    figure = Figure(figsize=(11, 3.2 * row_count), layout="constrained")
    for index, (name, pair) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(row_count, 3, index, title=name, yscale="log")
        for (label, curve), style in zip(pair.items(), ("o-", "s--"), strict=True):
            errors = [max(trial["excess"], 1e-10) for trial in curve]
            colour = "#0072B2" if label == OURS else "#D55E00"
            axes.plot([trial["seconds"] for trial in curve], errors, style, c=colour, label=label)
        axes.axhline(TARGET_EXCESS, color="grey", linewidth=0.8)
        axes.set(xlabel="seconds", ylabel="relative excess objective", xlim=0)
        axes.legend(fontsize=8)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of: {' '.join([*GROUPS, *CASES])}")
    parser.add_argument("--a9a", type=Path, help="the a9a training file, plain or .xz")
    parser.add_argument("--retune", action="store_true", help="search the peers' settings again")
    parser.add_argument(
        "--plot", type=Path, default=workloads.CACHE_DIRECTORY / "error-against-time.png"
    )
    options = parser.parse_args()
    names = [
        name for argument in options.cases or GROUPS for name in GROUPS.get(argument, [argument])
    ]
    if unknown := set(names) - set(CASES):
        parser.error(f"unknown cases: {' '.join(unknown)}")
    for name in names:
        workloads.prepare_workload(CASES[name].workload, options.a9a)
    install_peers()
    for group in GROUPS.values():
        curves = {} if group is BINARY else None
        if selected := [name for name in names if name in group]:
            print_table(selected, options.retune, curves)
        if curves:
            plot_curves(curves, options.plot)
            print(f"The plot is in {options.plot}\n")


if __name__ == "__main__":
    main()
