"""Programs too long for the whole search, whose gradient kernel would miss a mode."""

import numpy as np
import pytest

from bayesgate.inference.hamiltonian_sampling import HamiltonianRunner
from bayesgate.inference.other_modes import ModesError
from bayesgate.inference.sampling import Settings
from bayesgate.program.c.sweeps import NativeSweeps
from bayesgate.program.frontend.source import Source
from bayesgate.program.hamiltonian import compile_hamiltonian
from bayesgate.program.running import OnCpu
from tests import gradient_programs

_GROUPS = "Data<vector<Real>> y; Param<vector<Real>> x({size}); Param<Real> a; y |= Normal(x, 1);"
_READINGS = [75.001, 74.999, 75.002, 74.998, 75.0, 75.003]
_QUICK = Settings(ess=400, chains=8)


def _program(size, statements, **data):
    y = np.random.default_rng(0).normal(size=size)
    return Source("test", _GROUPS.format(size=size) + statements), {"y": y, **data}


def _runner(source, data):
    program = compile_hamiltonian(source, data).program
    return HamiltonianRunner(NativeSweeps(program.kernel, 1), program)


def test_a_narrow_mode_of_a_number_that_many_depend_on_is_refused():
    source, data = _program(
        300,
        "Data<vector<Real>> r; a |= Normal(0, 30); x |= Normal(a / 1000, 1);"
        "r |= Mixture(0.9, Normal(a, 0.003), 0.1, Normal(0, 100));",
        r=_READINGS,
    )
    runner = _runner(source, data)
    with pytest.raises(ModesError, match="posterior of 'a' has a mode"):
        runner.sample(None, _QUICK)
    assert any("'a' has a mode" in text for text in runner.sample(None, Settings(draws=200)).warnings)


def test_so_is_one_of_a_single_element():
    r, width = np.zeros(20), np.full(20, 5.0)
    r[13], width[13] = 6.0, 1e-4
    source, data = _program(
        20,
        "Data<vector<Real>> r, w; a |= Normal(0, 1); x |= Normal(a, 30);"
        "r |= Mixture(0.999999, Normal(x, w), 0.000001, Normal(0, 100));",
        r=r,
        w=width,
    )
    with pytest.raises(ModesError, match=r"posterior of 'x\[13\]'"):
        _runner(source, data).sample(None, _QUICK)


def test_a_mode_that_only_new_data_have_is_refused():
    statements = "Data<Real> r, s in [0, 0.05]; a |= Normal(3, 20); x |= Normal(a / 1000, 1);"
    statements += "r |= Normal((a - 3) * (s * a - 1), 0.2);"
    source, data = _program(70, statements, r=0.0, s=0.001)
    runner = _runner(source, data)
    assert runner.sample(None, _QUICK).summaries["a"].mean == pytest.approx(3, abs=0.03)
    # The roots are now 3 and 20.
    with pytest.raises(ModesError, match="'a'"):
        runner.sample(data | {"s": 0.05}, _QUICK)


def test_on_the_cpu_the_fitted_proposal_takes_over():
    source, data = _program(
        66, "a |= Normal(3, 3); x |= Normal(a / 100, 1); Data<Real> r = 9; r |= Normal(a * a, 0.2);"
    )
    found = OnCpu(source, data).sample(None, Settings(ess=1000))
    assert (found.draws["a"] < 0).mean() == pytest.approx(1 / (1 + np.exp(2)), abs=0.04)


@pytest.mark.parametrize("name", gradient_programs.PROGRAMS)
def test_one_mode_raises_no_alarm(name):
    program = gradient_programs.compiled(name)
    found = HamiltonianRunner(NativeSweeps(program.kernel, 1), program).sample(None, _QUICK)
    assert not [text for text in found.warnings if "mode" in text]


def test_so_is_a_small_mode_at_the_end_of_a_ridge():
    """Either the mean is far out, which has a fortieth of the mass, or the noise is huge."""
    statements = "Data<vector<Real>> r; Param<Real> s in [0, inf]; x |= Normal(0, 1);"
    statements += "a |= Normal(0, 12); s |= Cauchy(0, 59); r |= Normal(a, s);"
    source, data = _program(8, statements, r=[91.1, 90.7, 88.6, 95.2, 92.4, 92.4, 91.2, 93.0])
    with pytest.raises(ModesError):
        _runner(source, data).sample(None, Settings())
