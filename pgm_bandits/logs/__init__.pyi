from .learning import apply_logs as apply_logs
from .states import editing as editing
