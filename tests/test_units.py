import pytest
import torch

from boltzkit.units import Bernoulli


@pytest.mark.parametrize("units", [Bernoulli()])
class TestUnitLaws:
    def test_mean_is_the_gradient_of_the_log_normalizer(self, units):
        field = torch.linspace(-30, 30, 13, dtype=torch.float64)[None].requires_grad_()
        (gradient,) = torch.autograd.grad(units.log_normalizer(field).sum(), field)
        torch.testing.assert_close(gradient, units.mean(field))

    def test_log_normalizer_sums_over_the_states(self, units):
        field = torch.tensor([[-2.0, 0.5, 3.0]], dtype=torch.float64)
        states = units.states(torch.arange(int(units.count_states(3))), 3).double()
        torch.testing.assert_close(units.log_normalizer(field), (states @ field.T).logsumexp(0))

    def test_draws_average_to_the_mean(self, units):
        field = torch.linspace(-2, 2, 9, dtype=torch.float64).expand(50_000, -1)
        draws = units.sample(field, torch.Generator().manual_seed(0))
        errors = (draws.mean(0) - units.mean(field[0])) / (draws.std(0) / len(draws) ** 0.5)
        assert errors.abs().max() < 5

    def test_field_for_inverts_the_mean(self, units):
        field = torch.linspace(-5, 5, 11, dtype=torch.float64)
        torch.testing.assert_close(units.field_for(units.mean(field)), field)

    def test_absent_units_count_for_nothing(self, units):
        field = torch.tensor([[1.0, 2.0]])
        silenced = units.silence(field, torch.tensor([[False, True]]))
        assert units.mean(silenced)[0, 1] == 0
        torch.testing.assert_close(
            units.log_normalizer(silenced), units.log_normalizer(field[:, :1])
        )
