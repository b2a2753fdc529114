"""refflow's random bits in PyTorch's integer ops. Ops without a law decompose into these."""

from conformance.backends.pytorch._table import Tensor, torch, translates


def _signed(number: int) -> int:
    return number - 2**64


def _shifted(z: Tensor, by: int) -> Tensor:
    """There is no unsigned shift, so the copies of the sign are masked off."""
    return torch.bitwise_and(torch.bitwise_right_shift(z, by), 2 ** (64 - by) - 1)


@translates
def random_bits(position: Tensor, key: Tensor, count: int) -> Tensor:
    z = (position + 1) * _signed(0x9E3779B97F4A7C15) + key
    z = torch.bitwise_xor(z, _shifted(z, 30)) * _signed(0xBF58476D1CE4E5B9)
    z = torch.bitwise_xor(z, _shifted(z, 27)) * _signed(0x94D049BB133111EB)
    return _shifted(torch.bitwise_xor(z, _shifted(z, 31)), 64 - count)
