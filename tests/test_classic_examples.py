import re

import numpy as np
from matplotlib import pyplot

from examples import spirals, surrogate, xor


def test_xor_succeeds_under_at_least_99_of_100_seeds():
    def succeeds(seed):
        xor.train(trainer := xor.new_trainer(seed))
        return (abs(trainer.network.predict(xor.X) - xor.Y) < 0.1).all()

    assert sum(map(succeeds, range(100))) >= 99


def test_xor_prints_every_neuron_and_the_answers(capsys):
    xor.main()
    printed = capsys.readouterr().out
    assert printed.count("delta") == 5
    assert [round(float(line.split("->")[1])) for line in printed.splitlines()[-4:]] == [0, 1, 1, 0]


def test_the_spirals_are_learned_and_drawn(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    spirals.main()
    pyplot.close()
    assert "194 of 194" in capsys.readouterr().out
    assert pyplot.imread("spirals.png").std() > 0.1


def test_the_surrogate_finds_the_beam_that_a_search_of_the_simulation_finds(capsys):
    surrogate.main()
    design = np.array(re.findall(r"([\d.]+) mm", capsys.readouterr().out), float) / 1000
    grid = np.stack(np.meshgrid(*np.linspace(surrogate.LOW, surrogate.HIGH, 500).T), -1).reshape(-1, 2)
    results = surrogate.simulate(grid)
    least_mass = results[(results[:, 1:] <= surrogate.LIMITS).all(axis=1), 0].min()
    assert (surrogate.simulate(design) < 1.005 * np.r_[least_mass, surrogate.LIMITS]).all()
