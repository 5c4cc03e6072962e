"""Makes `model.generate` go on from a stored cache. It needs torch and transformers.

cache = resume(store, model, ids, session="chat")
output = model.generate(ids, past_key_values=cache)
cache.save(output)
"""

from . import versions as versions  # First, to explain a release that cannot be imported.
from .cache import StoredCache
from .profile import fingerprint, forget
from .resuming import resume

__all__ = ["StoredCache", "fingerprint", "forget", "resume"]
