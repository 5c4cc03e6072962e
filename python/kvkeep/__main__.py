"""`python -m kvkeep` is the kvkeep command."""

import os
import signal
import sys
from pathlib import Path

from . import _native

if __name__ == "__main__":
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(_native.__file__).with_name("kvkeep"), ["kvkeep", *sys.argv[1:]])
