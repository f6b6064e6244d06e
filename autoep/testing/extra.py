"""Hypothesis, which only the extra `testing` installs."""

from autoep.errors import AutoEPError


class MissingExtraError(AutoEPError, ModuleNotFoundError):
    """An optional package is not installed."""


try:
    import hypothesis
    from hypothesis import configuration, strategies
except ImportError as error:
    raise MissingExtraError(
        f'generating test cases needs Hypothesis ({error}). Install it: pip install "autoep[testing]"'
    ) from None

__all__ = ["configuration", "hypothesis", "strategies"]
