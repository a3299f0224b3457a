"""Training speed on the six standard workloads, in long runs and as whole ten-epoch fits."""

from benchmarks.ceiling import flops_per_core
from benchmarks.chart import draw
from benchmarks.contest import Contest, ours_on, peers_on, training_for
from benchmarks.timing import run_parts, summary
from benchmarks.workloads import MOSTLY_ZEROS, WORKLOADS
from ranvier.machine import cpu_allowance

PEERS, OURS = ("scikit-learn", "PyTorch", "JAX", "FANN"), ("Long run", "Ten epochs")
#: The last is left out of the geometric mean, and of the chart.
ALL = WORKLOADS | {"mnist, 80% zeros": MOSTLY_ZEROS}


def training(workloads=tuple(ALL), turns=9, chart=""):
    """Thousands of rows a second, and the ratio to the fastest peer: medians of turns, with quartiles."""
    ceiling, standard = flops_per_core() * cpu_allowance(), []
    yield f"Ceiling: {ceiling / 1e9:.0f} GFLOP/s in float32."
    for name in workloads:
        workload = ALL[name]
        ours = {"Long run": ours_on(workload), "Ten epochs": ours_on(workload, epochs=10, as_estimator=True)}
        contest = Contest(ours, peers_on(workload, *PEERS))
        speeds = {each: workload.rows / time / 1e3 for each, time in contest.run(training_for(0.3), turns).items()}
        contest.require_learning()
        row = {"Workload": name, "Layers": workload.name, "Batch": workload.batch_size}
        row |= {each: speeds.get(each) for each in PEERS + OURS}
        ratios = {f"{each}, ratio": contest.ratio(each) for each in OURS}
        yield row | ratios | {"Of ceiling": f"{speeds['Long run'] * 1e3 * workload.flops_per_row / ceiling:.0%}"}
        if name in WORKLOADS:
            standard.append(row | ratios)
            if len(standard) == len(WORKLOADS):
                yield summary(standard, ratios)
    if chart:
        draw(standard, PEERS, chart)


if __name__ == "__main__":
    run_parts(training)
