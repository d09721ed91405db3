"""From log files to a state: choosing its model, applying each row once, and taking turns."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
