"""`flow.amp`."""

from refflow.eager.amp.autocast_mode import autocast, is_autocast_enabled
from refflow.eager.amp.grad_scaler import GradScaler, StaticGradScaler
