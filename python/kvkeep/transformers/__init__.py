"""Makes `model.generate` go on from a stored cache. It needs torch and transformers.

output = generate(store, model, inputs, session="chat", max_new_tokens=200)

`prefill` stores a prompt with no answer, and `resume` gives the cache for calls of your own.
"""

from . import versions as versions  # First, to explain a release that cannot be imported.
from .cache import StoredCache
from .generating import generate, prefill
from .profile import fingerprint, forget
from .resuming import resume

__all__ = ["StoredCache", "fingerprint", "forget", "generate", "prefill", "resume"]
