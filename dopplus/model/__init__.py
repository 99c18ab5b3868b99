"""The network, the stepper around it, and checkpoints."""

from dopplus.model.architecture import Architecture
from dopplus.model.credit import from_credit
from dopplus.model.network import WXFormer

__all__ = ["Architecture", "WXFormer", "from_credit"]
